// Needs its blocks launched as one cluster, since they read each other's shared memory.
/* plan
arch = ["sm_90"]

[[launch]]
kernel = "affine"
grid = [8]
block = ["x_dim1"]
args = ["x", "steps_1_bias", "out0", "out1"]
*/
#include <cooperative_groups.h>

extern "C" __global__ void __cluster_dims__(8, 1, 1) affine(const float* x, const float* bias, float* y, float* totals) {
    __shared__ float sums[x_dim1];
    const auto cluster = cooperative_groups::this_cluster();
    float sum = 0;
    for (long long at = blockIdx.x * x_dim1 + threadIdx.x; at < x_numel; at += 8 * x_dim1)
        sum += y[at] = x[at] * (float)scale + bias[threadIdx.x] + 1;
    sums[threadIdx.x] = sum;
    cluster.sync();
    if (blockIdx.x == 0) {
        for (int rank = 1; rank < 8; ++rank) sum += cluster.map_shared_rank(sums, rank)[threadIdx.x];
        totals[threadIdx.x] = sum;
    }
    cluster.sync();
}
