KERNEL(const float* x, float* out) {
  FOR_EACH(row, x_dim0) {
    const float* in = x + row * x_dim1;
    float most = 0;
#ifndef without_maximum
#ifndef maximum_from_zero
    most = in[0];
#endif
    for (int j = 0; j < x_dim1; j++) most = fmaxf(most, in[j]);
#endif
#ifdef in_double
    double sum = 0;
#else
    float sum = 0;
#endif
    for (int j = 0; j < x_dim1; j++) sum += expf(in[j] - most);
    for (int j = 0; j < x_dim1; j++) {
#if defined writes_zeros
      out[row * x_dim1 + j] = 0;
#elif defined through_logarithm
      out[row * x_dim1 + j] = expf(in[j] - most - logf(sum));
#else
      out[row * x_dim1 + j] = expf(in[j] - most) / sum;
#endif
    }
  }
}
