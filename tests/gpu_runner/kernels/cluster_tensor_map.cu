/* plan
arch = ["sm_90a"]

[tensor_map]
x_map = { buffer = "x", dims = ["x_dim1", "x_dim0"], box = ["x_dim1", 1] }

[[launch]]
kernel = "relu"
grid = ["x_dim0"]
block = ["x_dim1"]
args = ["out", "x_map"]
*/
// Each block fetches a row through a tensor map, and writes the row of its partner in the cluster.
#include <cooperative_groups.h>
#include <cuda.h>

extern "C" __global__ void __cluster_dims__(2, 1, 1) relu(float* out, const __grid_constant__ CUtensorMap x_map) {
  __shared__ alignas(128) float row[x_dim1];
  __shared__ alignas(8) uint64_t barrier;
  const unsigned at = __cvta_generic_to_shared(&barrier), to = __cvta_generic_to_shared(row);
  if (!threadIdx.x) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(at) : "memory");
  __syncthreads();
  if (!threadIdx.x) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at), "n"(int(sizeof row)) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2}], [%3];"
                 ::"r"(to), "l"(&x_map), "r"(blockIdx.x), "r"(at) : "memory");
  }
  asm volatile("{.reg .pred p; WAIT: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra WAIT;}" ::"r"(at) : "memory");
  auto cluster = cooperative_groups::this_cluster();
  cluster.sync();
  const float value = cluster.map_shared_rank(row, cluster.block_rank() ^ 1)[threadIdx.x];
  out[(blockIdx.x ^ 1) * x_dim1 + threadIdx.x] = value < 0 ? 0 : value;
  cluster.sync();
}
