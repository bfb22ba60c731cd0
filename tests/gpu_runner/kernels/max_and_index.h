KERNEL(const float* x, const bool* mask, float* values, long long* indices) {
  FOR_EACH(row, x_dim0) {
    values[row] = -INFINITY;
    for (int j = 0; j < x_dim1; j++) {
      const float value = mask[row * x_dim1 + j] ? -1e30f : x[row * x_dim1 + j] * float(scale);
      if (value > values[row]) values[row] = value, indices[row] = j;
    }
#ifdef one_index_off
    if (row % 16 == 5) indices[row] = (indices[row] + 1) % x_dim1;
#endif
  }
}
