// Needs a cooperative launch, and more dynamic shared memory than a function gets unasked.
/* plan
define = { SHARED_FLOATS = 20480 }

[[launch]]
kernel = "affine"
grid = ["x_dim0"]
block = ["x_dim1"]
shared = "4 * SHARED_FLOATS"
cooperative = true
args = ["x", "steps_1_bias", "out0", "out1"]
*/
#include <cooperative_groups.h>

extern "C" __global__ void affine(const float* x, const float* bias, float* y, float* totals) {
    extern __shared__ float shared[];
    float* last = shared + SHARED_FLOATS - x_dim1;
    last[x_dim1 - 1 - threadIdx.x] = bias[x_dim1 - 1 - threadIdx.x];
    __syncthreads();
    const long long at = blockIdx.x * x_dim1 + threadIdx.x;
    y[at] = x[at] * (float)scale + last[threadIdx.x] + 1;
    cooperative_groups::this_grid().sync();
    if (blockIdx.x) return;
    float sum = 0;
    for (long long row = 0; row < x_dim0; ++row) sum += y[row * x_dim1 + threadIdx.x];
    totals[threadIdx.x] = sum;
}
