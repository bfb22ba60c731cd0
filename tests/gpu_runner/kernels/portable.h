// Lets one source serve both targets. A test picks a fault by defining its name.
#include <math.h>
#ifdef __CUDACC_RTC__
#define KERNEL extern "C" __global__ void kernel
#define FOR_EACH(i, count) \
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)
#else
#define KERNEL extern "C" void kernel
#define FOR_EACH(i, count) for (long long i = 0; i < (count); i++)
#define __device__
#endif

// Rounds to 11 significant bits, as fp16 and TF32 do.
static inline float round11(float value) {
  return __builtin_bit_cast(float, (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fffu);
}
