// idea: A cluster of blocks holds a whole row in registers, so each element is read once and written once. Warps push
//   their maximum and sum into every peer's shared memory, which leaves one barrier between the loads and the stores.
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

__device__ __forceinline__ void store_in_peer(float2* local, int rank, float2 v) {
  const unsigned address = __cvta_generic_to_shared(local);
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(remote), "f"(v.x), "f"(v.y) : "memory");
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS)
softmax(const float4* __restrict__ x, float4* __restrict__ out) {
  __shared__ float2 parts[PARTS];  // each warp's maximum, and its sum of exp(x - maximum)
  const int rank = blockIdx.x % int(CLUSTER), lane = threadIdx.x % 32;
  const int column = rank * int(VECTORS * THREADS) + threadIdx.x;
  const size_t first = size_t(blockIdx.x / int(CLUSTER)) * ROW + column;
  const float none = __int_as_float(0xff800000);

  // A peer's shared memory exists only once it runs. Waiting for that hides behind the loads.
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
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
  if (lane < CLUSTER) store_in_peer(&parts[rank * WARPS + threadIdx.x / 32], lane, make_float2(top, sum));
  __syncwarp();
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");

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
