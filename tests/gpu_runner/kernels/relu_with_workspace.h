KERNEL(const float* x, float* scratch, float* out) {
  FOR_EACH(i, out_numel) {
    const float value = x[i] < 0 ? 0 : x[i];
#if defined keeps_answer_in_workspace
    out[i] = scratch[i];  // the answer of the call before
    scratch[i] = value;
#elif defined overruns_workspace
    scratch[i + 1] = out[i] = value;
#else
    scratch[i] += value;
    out[i] = scratch[i];
#endif
  }
}
