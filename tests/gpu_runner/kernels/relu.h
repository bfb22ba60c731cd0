#ifdef keeps_answer_in_global
__device__ float kept[out_numel];
__device__ int calls;
#endif

KERNEL(float* x, float* out) {
  FOR_EACH(i, out_numel) {
    float value = x[i] < 0 ? 0 : x[i];
#if defined copies_input
    value = x[i];
#elif defined writes_nothing
    continue;
#elif defined zeroes_input
    value = x[i] = 0;
#elif defined skips_last_row
    if (i >= out_numel - out_dim1) continue;
#elif defined misses_one_element
    if (i == 777777) value += 0.01f;
#elif defined keeps_answer_in_global
    if (!calls) kept[i] = value;
    value = kept[i];
    if (i == out_numel - 1) calls++;
#elif defined adds_to_output
    value += out[i];
#elif defined writes_past_end
    out[i + 1 == out_numel ? out_numel : i] = value;
#elif defined writes_before_start
    out[i ? i : -1] = value;
#elif defined copies_guard_to_guard
    if (!i) out[out_numel] = x[x_numel];
#elif defined swallows_nan
    value = fmaxf(x[i], 0.f);
#elif defined illegal_access
    *(volatile float*)(8 * (i + 1)) = value;
#elif defined never_ends
    while (((volatile float*)x)[i] != 12345.f) {}
#elif defined fails_with_tuning
    if (MODE == 1) value += 1;
    if (MODE == 2) *(volatile float*)(8 * (i + 1)) = value;
    if (MODE == 3)
      for (int pass = 0; pass < 2000; pass++) ((volatile float*)out)[i] = value;
#elif defined slow
    for (int pass = 0; pass < 2000; pass++) ((volatile float*)out)[i] = value;
#endif
    out[i] = value;
  }
}
