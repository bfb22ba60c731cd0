/* plan
[workspace]
sums = { dtype = "float32", shape = ["SM_COUNT"] }

[[launch]]
kernel = "loss"
grid = ["SM_COUNT"]
block = [256]
shared = 98304
cooperative = true
args = ["x", "target", "sums", "out"]
*/
// A cooperative launch, CUB and more than 48 KB of shared memory, with the headers that models include by habit.
#include <assert.h>
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <stdint.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cub/cub.cuh>
#include <limits>
#include <type_traits>

extern "C" __global__ void loss(const float* x, const float* target, float* sums, float* out) {
  using Reduce = cub::BlockReduce<float, 256>;
  __shared__ Reduce::TempStorage storage;
  extern __shared__ float large[];
  float& mine = large[98304 / 4 - 1 - threadIdx.x];
  mine = __bfloat162float(__float2bfloat16(std::min(0.f, FLT_MAX)));
  for (std::int64_t i = blockIdx.x * 256 + threadIdx.x; i < x_numel; i += SM_COUNT * 256)
    mine += (x[i] - target[i]) * (x[i] - target[i]);
  const float sum = Reduce(storage).Sum(mine);
  if (!threadIdx.x) sums[blockIdx.x] = sum;
  cooperative_groups::this_grid().sync();
  if (blockIdx.x || threadIdx.x) return;
  float total = 0;
  for (int block = 0; block < SM_COUNT; block++) total += sums[block];
  *out = total / x_numel;
}
