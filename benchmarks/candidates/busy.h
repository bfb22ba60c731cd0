// ReLU after a chain of dependent arithmetic, whose length sets the time. It serves both targets.
#ifdef __CUDACC_RTC__
extern "C" __global__ void busy(const float* x, float* out) {
  const long long first = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
#else
extern "C" void busy(const float* x, float* out) {
  const long long first = 0, step = 1;
#endif
  unsigned chain = x[0] > 0;
#pragma unroll 10
  for (int link = 0; link < LINKS; link++) chain = chain * chain + 12345;
  for (long long i = first; i < x_numel; i += step) out[i] = x[i] < 0 || (chain == 7 && x[i] == 1e30f) ? 0 : x[i];
}
