// idea: Cut every row into chunks that get a block each, so that even a few very long rows fill the GPU. One launch
//   finds each chunk's maximum and sum; a second merges them and normalises, starting with the chunks still in L2.
// category: parallelism
// precision: fp32
/* plan
requires = ["x_dim1 % 4 == 0"]
tune = { THREADS = [256, 512], VECTORS = [4, 8] }
define = { CHUNKS = "cdiv(x_dim1, 4 * THREADS * VECTORS)" }

[workspace]
parts = { dtype = "float32", shape = ["x_dim0", "CHUNKS", 2] }

[[launch]]
kernel = "measure"
grid = ["x_dim0 * CHUNKS"]
block = ["THREADS"]
args = ["x", "parts"]

[[launch]]
kernel = "normalise"
grid = ["x_dim0 * CHUNKS"]
block = ["THREADS"]
args = ["x", "parts", "out"]
*/
constexpr long long ROW = x_dim1 / 4;
constexpr int WARPS = THREADS / 32;
constexpr float LOWEST = -3.4028235e38f;  // finite, so that a part that holds only -inf sums to 0 and not to NaN

// A part is a maximum and the sum of exp(x - maximum). Every lane gets the merge of the warp's 32.
__device__ __forceinline__ float2 merge_warp(float2 part) {
  float top = part.x;
  for (int step = 16; step; step >>= 1) top = fmaxf(top, __shfl_xor_sync(~0u, top, step));
  float sum = part.y * __expf(part.x - top);
  for (int step = 16; step; step >>= 1) sum += __shfl_xor_sync(~0u, sum, step);
  return make_float2(top, sum);
}

__device__ __forceinline__ float2 merge_all(const float2* parts, int count) {
  float top = LOWEST, sum = 0.f;
  for (int i = threadIdx.x % 32; i < count; i += 32) top = fmaxf(top, parts[i].x);
  for (int i = threadIdx.x % 32; i < count; i += 32) sum += parts[i].y * __expf(parts[i].x - top);
  return merge_warp(make_float2(top, sum));
}

struct Chunk {
  long long row, column;
  float4 v[VECTORS];

  __device__ bool has(int i) const { return ROW % (THREADS * VECTORS) == 0 || column + i * THREADS < ROW; }
  __device__ long long index(int i) const { return row * ROW + column + i * THREADS; }

  __device__ Chunk(const float4* x, unsigned number)
      : row(number / unsigned(CHUNKS)), column(number % unsigned(CHUNKS) * THREADS * VECTORS + threadIdx.x) {
    const float none = __int_as_float(0xff800000);
#pragma unroll
    for (int i = 0; i < VECTORS; i++) v[i] = has(i) ? x[index(i)] : make_float4(none, none, none, none);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
measure(const float4* __restrict__ x, float2* __restrict__ parts) {
  __shared__ float2 warp_parts[WARPS];
  const Chunk chunk(x, blockIdx.x);
  float top = LOWEST, sum = 0.f;
  for (float4 v : chunk.v) top = fmaxf(top, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
  for (float4 v : chunk.v) sum += (__expf(v.x - top) + __expf(v.y - top)) + (__expf(v.z - top) + __expf(v.w - top));
  float2 part = merge_warp(make_float2(top, sum));
  if (threadIdx.x % 32 == 0) warp_parts[threadIdx.x / 32] = part;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  part = merge_all(warp_parts, WARPS);
  if (threadIdx.x == 0) parts[blockIdx.x] = part;
}

extern "C" __global__ void __launch_bounds__(THREADS)
normalise(const float4* __restrict__ x, const float2* __restrict__ parts, float4* __restrict__ out) {
  const Chunk chunk(x, gridDim.x - 1 - blockIdx.x);
  const float2 whole = merge_all(parts + chunk.row * CHUNKS, CHUNKS);
  const auto share = [top = whole.x, scale = 1.f / whole.y](float value) { return __expf(value - top) * scale; };
#pragma unroll
  for (int i = 0; i < VECTORS; i++) {
    const float4 v = chunk.v[i];
    if (chunk.has(i)) __stcs(out + chunk.index(i), make_float4(share(v.x), share(v.y), share(v.z), share(v.w)));
  }
}
