KERNEL(const float* x, const long long* labels, float* out) {
  FOR_EACH(only, 1) {
    double total = 0;
    for (int row = 0; row < x_dim0; row++) {
      const float* in = x + row * x_dim1;
      float most = in[0], sum = 0;
      for (int j = 0; j < x_dim1; j++) most = fmaxf(most, in[j]);
      for (int j = 0; j < x_dim1; j++) sum += expf(in[j] - most);
      total += logf(sum) - (in[labels[row]] - most);
    }
    *out = total / x_dim0;
  }
}
