#ifdef __CUDACC_RTC__
#include <cuda_fp16.h>
#else
typedef _Float16 half;
#endif

KERNEL(const half* x, half* out) {
#ifdef off_by_a_percent
  FOR_EACH(i, x_numel) out[i] = half(float(x[i]) * 3.03f + 1);
#else
  FOR_EACH(i, x_numel) out[i] = half(float(x[i]) * 3 + 1);
#endif
}
