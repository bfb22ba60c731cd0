#ifdef plain_order
constexpr int LANES = 1;
#else
constexpr int LANES = 256;
#endif
#ifdef averages_half
constexpr long long COUNT = x_numel / 2;
#else
constexpr long long COUNT = x_numel;
#endif

KERNEL(const float* x, const float* target, float* out) {
  FOR_EACH(only, 1) {
    float lanes[LANES] = {}, sum = 0;
    for (long long i = 0; i < COUNT; i++) lanes[i % LANES] += (x[i] - target[i]) * (x[i] - target[i]);
    for (float lane : lanes) sum += lane;
    *out = sum / COUNT;
  }
}
