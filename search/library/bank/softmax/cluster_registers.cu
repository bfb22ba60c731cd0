// idea: A cluster of blocks holds a whole row in registers, so each element is read once and written once. Warps send
//   their maximum and sum to every block with st.async and wait on a local mbarrier, so no fence precedes the stores.
// category: memory
// precision: fp32
/* plan
arch = ["sm_90a"]
requires = ["x_dim1 % 4 == 0", "VECTORS <= 16"]
tune = { CLUSTER = [8, 4], THREADS = [128, 256, 512] }
define = { VECTORS = "cdiv(x_dim1, 4 * CLUSTER * THREADS)" }

[[launch]]
kernel = "softmax"
grid = ["x_dim0 * CLUSTER"]
block = ["THREADS"]
args = ["x", "out"]
*/
constexpr int ROW = x_dim1 / 4, WARPS = THREADS / 32, PARTS = CLUSTER * WARPS;
constexpr bool WHOLE = ROW == VECTORS * CLUSTER * THREADS;
constexpr float LOWEST = -3.4028235e38f;  // finite, so that a part that holds only -inf sums to 0 and not to NaN

__device__ __forceinline__ float warp_max(float v) {
  for (int step = 16; step; step >>= 1) v = fmaxf(v, __shfl_xor_sync(~0u, v, step));
  return v;
}

__device__ __forceinline__ float warp_sum(float v) {
  for (int step = 16; step; step >>= 1) v += __shfl_xor_sync(~0u, v, step);
  return v;
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ __forceinline__ unsigned in_peer(unsigned address, int rank) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// Writes 8 bytes into the shared memory of block `rank`, and counts them on that block's mbarrier.
__device__ __forceinline__ void send_part(unsigned slot, unsigned barrier, int rank, float top, float sum) {
  const unsigned remote_slot = in_peer(slot, rank), remote_barrier = in_peer(barrier, rank);
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];"
               :
               : "r"(remote_slot), "f"(top), "f"(sum), "r"(remote_barrier)
               : "memory");
}

__device__ __forceinline__ void wait_for_parts(unsigned barrier) {
  unsigned done;
  do {
    asm volatile(
        "{\n"
        ".reg .pred p;\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;\n"
        "selp.u32 %0, 1, 0, p;\n"
        "}\n"
        : "=r"(done)
        : "r"(barrier)
        : "memory");
  } while (!done);
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS, 768 / THREADS)
softmax(const float4* __restrict__ x, float4* __restrict__ out) {
  __shared__ float2 parts[PARTS];  // each warp's maximum, and its sum of exp(x - maximum)
  __shared__ unsigned long long arrived;
  const int rank = blockIdx.x % int(CLUSTER), lane = threadIdx.x % 32;
  const int column = rank * int(VECTORS * THREADS) + threadIdx.x;
  const size_t first = size_t(blockIdx.x / int(CLUSTER)) * ROW + column;
  const float none = __int_as_float(0xff800000);
  const unsigned barrier = shared_address(&arrived);

  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(PARTS * 8) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncwarp();
  // A peer's mbarrier is ready only once that peer has arrived here. Waiting for that hides behind the loads.
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");

  float4 v[VECTORS];
#pragma unroll
  for (int i = 0; i < VECTORS; i++)
    v[i] = WHOLE || column + i * THREADS < ROW ? x[first + i * THREADS] : make_float4(none, none, none, none);

  float top = LOWEST, sum = 0.f;
#pragma unroll
  for (int i = 0; i < VECTORS; i++) top = fmaxf(top, fmaxf(fmaxf(v[i].x, v[i].y), fmaxf(v[i].z, v[i].w)));
  top = warp_max(top);
#pragma unroll
  for (int i = 0; i < VECTORS; i++) {
    v[i] = make_float4(__expf(v[i].x - top), __expf(v[i].y - top), __expf(v[i].z - top), __expf(v[i].w - top));
    sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
  }
  sum = warp_sum(sum);

  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  if (lane < CLUSTER) send_part(shared_address(&parts[rank * WARPS + threadIdx.x / 32]), barrier, lane, top, sum);
  __syncwarp();
  // Past this wait every message addressed to this block has landed, so the block is free to exit.
  wait_for_parts(barrier);

  float row_top = LOWEST, row_sum = 0.f;
  for (int i = lane; i < PARTS; i += 32) row_top = fmaxf(row_top, parts[i].x);
  row_top = warp_max(row_top);
  for (int i = lane; i < PARTS; i += 32) row_sum += parts[i].y * __expf(parts[i].x - row_top);
  const float scale = __expf(top - row_top) / warp_sum(row_sum);
#pragma unroll
  for (int i = 0; i < VECTORS; i++)
    if (WHOLE || column + i * THREADS < ROW)
      out[first + i * THREADS] = make_float4(v[i].x * scale, v[i].y * scale, v[i].z * scale, v[i].w * scale);
}
