// fp16's rounding, with its gradual underflow below 2^-14.
static inline float to_half(float value) {
  return fabsf(value) < 0x1p-14f ? rintf(value * 0x1p24f) * 0x1p-24f : round11(value);
}

// The sum of two fp16 parts, after scaling `most` to just under fp16's largest value.
static inline float split_in_halves(float value, float most) {
  const float scale = exp2f(14 - floorf(log2f(most))), high = to_half(value * scale);
  return (high + to_half(value * scale - high)) / scale;
}

KERNEL(const float* A, const float* B, float* out) {
  FOR_EACH(at, out_numel) {
    const long long row = at / out_dim1, column = at % out_dim1;
    float sum = 0, most_a = 0, most_b = 0;
    for (int k = 0; k < A_dim1; k++) {
      most_a = fmaxf(most_a, fabsf(A[row * A_dim1 + k]));
      most_b = fmaxf(most_b, fabsf(B[k * B_dim1 + column]));
    }
    for (int k = 0; k < A_dim1; k++) {
      const float a = A[row * A_dim1 + k], b = B[k * B_dim1 + column];
#if defined rounds_to_tf32
      sum += round11(a) * round11(b);
#elif defined rounds_to_fp16
      sum += (fabsf(a) > 65504 ? a * INFINITY : to_half(a)) * (fabsf(b) > 65504 ? b * INFINITY : to_half(b));
#elif defined scaled_halves
      sum += split_in_halves(a, most_a) * split_in_halves(b, most_b);
#elif defined uses_structure
      if (k >= row) sum += a * B[column * B_dim1 + k];
#else
      sum += a * b;
#endif
    }
    out[at] = sum;
  }
}
