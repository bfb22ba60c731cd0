KERNEL(const float* x, const float* weight, const float* bias, float* out) {
  FOR_EACH(row, x_dim0) {
    const float* in = x + row * x_dim1;
    float mean = 0, variance = 0;
    for (int j = 0; j < x_dim1; j++) mean += in[j] - in[0];
    mean = mean / x_dim1 + in[0];
#ifdef naive_variance
    for (int j = 0; j < x_dim1; j++) variance += in[j] * in[j];
    variance = variance / x_dim1 - mean * mean;
#else
    for (int j = 0; j < x_dim1; j++) variance += (in[j] - mean) * (in[j] - mean);
    variance /= x_dim1;
#endif
    for (int j = 0; j < x_dim1; j++) {
#ifdef without_epsilon
      const float normal = (in[j] - mean) / sqrtf(variance);
#else
      const float normal = (in[j] - mean) / sqrtf(variance + 1e-5f);
#endif
#ifdef ignores_weights
      out[row * x_dim1 + j] = normal;
#else
      out[row * x_dim1 + j] = normal * weight[j] + bias[j];
#endif
    }
  }
}
