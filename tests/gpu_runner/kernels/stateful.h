KERNEL(const float* x, const float* gain, const float* weight, const float* bias, const float* mean,
       const float* variance, const float* hidden, float* out) {
  FOR_EACH(i, x_numel) {
    const int row = i / x_dim1, j = i % x_dim1;
    const float normal = (x[i] * *gain - mean[j]) / sqrtf(variance[j] + 1e-5f) * weight[j] + bias[j];
    out[j * x_dim0 + row] = hidden[i] + (normal < 0 ? 0 : normal);
  }
}
