// Needs a swizzled tensor map, passed by value after a pointer.
/* plan
arch = ["sm_90a"]
requires = ["x_dim1 % 32 == 0", "x_dim0 <= 256"]

[tensor_map]
tiles = { buffer = "x", dims = ["x_dim1", "x_dim0"], box = [32, "x_dim0"], swizzle = 128 }

[[launch]]
kernel = "affine"
grid = ["x_dim1 // 32"]
block = [32]
args = ["steps_1_bias", "tiles", "out0", "out1"]
*/
#include <cuda.h>

extern "C" __global__ void affine(const float* bias, const __grid_constant__ CUtensorMap tiles, float* y, float* totals) {
    __shared__ alignas(1024) float tile[x_dim0][32];
    __shared__ alignas(8) unsigned long long barrier;
    const unsigned arrived = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(tile);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(arrived) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrived), "r"((unsigned)sizeof(tile))
                     : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                     ::"r"(to), "l"(&tiles), "r"(blockIdx.x * 32), "r"(0), "r"(arrived) : "memory");
    }
    __syncthreads();
    for (unsigned done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(arrived) : "memory");

    const int column = blockIdx.x * 32 + threadIdx.x;
    float sum = 0;
    for (int row = 0; row < x_dim0; ++row) {
        const float value = tile[row][threadIdx.x ^ (row % 8 * 4)];
        sum += y[row * x_dim1 + column] = value * (float)scale + bias[column] + 1;
    }
    totals[column] = sum;
}
