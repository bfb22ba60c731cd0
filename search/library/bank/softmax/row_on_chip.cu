// idea: One block keeps a whole row on its SM, up to 160 KB in registers and 96 KB in shared memory, so each element is
//   read once and written once. A block with a second row loads it bit by bit, as its stores make room.
// category: memory
// precision: fp32
/* plan
requires = ["x_dim1 % 4 == 0", "x_dim1 <= 65536"]
tune = { THREADS = [512, 1024], STREAMING = [0, 1] }

[define]
ROWS_PER_BLOCK = "THREADS // 512"
BLOCKS = "cdiv(x_dim0, ROWS_PER_BLOCK)"
VECTORS = "cdiv(x_dim1, 4 * THREADS)"
IN_REGISTERS = "min(VECTORS, 10240 // THREADS)"

[[launch]]
kernel = "softmax"
grid = ["BLOCKS"]
block = ["THREADS"]
shared = "(VECTORS - IN_REGISTERS) * THREADS * 16"
args = ["x", "out"]
*/
constexpr int ROW = x_dim1 / 4, WARPS = THREADS / 32;
constexpr float LOWEST = -3.4028235e38f;  // finite, so that a part that holds only -inf sums to 0 and not to NaN

__device__ __forceinline__ float warp_max(float v) {
  for (int step = 16; step; step >>= 1) v = fmaxf(v, __shfl_xor_sync(~0u, v, step));
  return v;
}

__device__ __forceinline__ float warp_sum(float v) {
  for (int step = 16; step; step >>= 1) v += __shfl_xor_sync(~0u, v, step);
  return v;
}

// A thread's share of a row. No other thread touches its slots of shared memory, so they need no barrier.
struct Share {
  float4 registers[IN_REGISTERS];
  float4* slots;

  static __device__ bool has(int i) { return (i + 1) * THREADS <= ROW || i * THREADS + threadIdx.x < ROW; }
  __device__ float4& operator[](int i) { return i < IN_REGISTERS ? registers[i] : slots[(i - IN_REGISTERS) * THREADS]; }

  __device__ void fetch(int i, const float4* row) {
    const float4* from = row + threadIdx.x + i * THREADS;
    if (i < IN_REGISTERS) registers[i] = STREAMING ? __ldcs(from) : *from;
    else
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(&(*this)[i])),
                   "l"(from) : "memory");
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
softmax(const float4* __restrict__ x, float4* __restrict__ out) {
  extern __shared__ float4 slots[];
  __shared__ float2 parts[2][WARPS];  // each warp's maximum and sum; rows take turns, which saves a second barrier
  const int lane = threadIdx.x % 32;
  Share share;
  share.slots = slots + threadIdx.x;
#pragma unroll
  for (int i = VECTORS - 1; i >= 0; i--)
    if (Share::has(i)) share.fetch(i, x + size_t(blockIdx.x) * ROW);

#pragma unroll 1
  for (int row = blockIdx.x, turn = 0; row < x_dim0; row += BLOCKS, turn ^= 1) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    float top = LOWEST, sum = 0.f;
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      if (!Share::has(i)) continue;
      const float4 v = share[i];
      top = fmaxf(top, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
    }
    top = warp_max(top);
    asm volatile("" ::: "memory");  // read the slots again: keeping their values would spill registers
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      if (!Share::has(i)) continue;
      float4 v = share[i];
      share[i] = v = make_float4(__expf(v.x - top), __expf(v.y - top), __expf(v.z - top), __expf(v.w - top));
      sum += (v.x + v.y) + (v.z + v.w);
    }
    sum = warp_sum(sum);
    if (lane == 0) parts[turn][threadIdx.x / 32] = make_float2(top, sum);
    __syncthreads();

    const float2 part = lane < WARPS ? parts[turn][lane] : make_float2(LOWEST, 0.f);
    const float row_top = warp_max(part.x);
    const float scale = __expf(top - row_top) / warp_sum(part.y * __expf(part.x - row_top));
    const int next = row + BLOCKS;
    const bool more = ROWS_PER_BLOCK > 1 && next < x_dim0;
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      if (!Share::has(i)) continue;
      const float4 v = share[i];
      const float4 result = make_float4(v.x * scale, v.y * scale, v.z * scale, v.w * scale);
      float4* to = out + size_t(row) * ROW + threadIdx.x + i * THREADS;
      if (STREAMING) __stcs(to, result);
      else *to = result;
      if (more) share.fetch(i, x + size_t(next) * ROW);
    }
    if (!more) break;
  }
}
