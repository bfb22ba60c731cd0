// idea: Split each operand once into two bf16 parts, stored in mma.sync's fragment order, and add three products. That
//   keeps fp32's range and 16 of its 24 bits: inside the fp32 limit, with about four times the error of cuBLAS.
// category: precision
// precision: fp32
/* plan
requires = ["max(A_dim0, A_dim1, B_dim1) <= 16000000"]
tune = { TILE_N = [128, 256], BAND = [8, 16] }

[define]
TILE_M = 128
STAGES = "TILE_N == 256 and 4 or 3"
STEPS = "cdiv(A_dim1, 16)"
TILES_M = "cdiv(A_dim0, TILE_M)"
TILES_N = "cdiv(B_dim1, TILE_N)"
A_WARPS = "TILES_M * TILE_M // 16 * STEPS"
B_WARPS = "TILES_N * TILE_N // 32 * STEPS"

[workspace]
a_tiles = { dtype = "int32", shape = ["TILES_M", "STEPS", "TILE_M", 16] }
b_tiles = { dtype = "int32", shape = ["TILES_N", "STEPS", "TILE_N", 16] }

[[launch]]
kernel = "split_operands"
grid = ["cdiv(A_WARPS + B_WARPS, 8)"]
block = [256]
args = ["A", "B", "a_tiles", "b_tiles"]

[[launch]]
kernel = "multiply"
grid = ["TILES_M * TILES_N"]
block = ["TILE_N"]
shared = "STAGES * (TILE_M + TILE_N) * 64"
args = ["a_tiles", "b_tiles", "out"]
*/
// The order of K within a step, and of the columns within 32, is free as long as both sides agree. It is chosen so
// that a lane reads and writes four neighbours. An infinite input gives NaN, since its low part is inf - inf.
using u32 = unsigned;
constexpr long long M = A_dim0, K = A_dim1, N = B_dim1;
constexpr int THREADS = TILE_N, A_VECTORS = TILE_M * 4, B_VECTORS = TILE_N * 4, STAGE_VECTORS = A_VECTORS + B_VECTORS;

__device__ __forceinline__ u32 to_bf16_pair(float first, float second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// high + low holds 16 significant bits of each value, and keeps fp32's range.
__device__ __forceinline__ void split(float first, float second, u32& high, u32& low) {
  high = to_bf16_pair(first, second);
  low = to_bf16_pair(first - __uint_as_float(high << 16), second - __uint_as_float(high & 0xffff0000));
}

// Four neighbours in a row of a ROWS x COLUMNS matrix, with zeros outside it. `column` is a multiple of 4.
template <long long ROWS, long long COLUMNS>
__device__ __forceinline__ float4 load4(const float* __restrict__ matrix, int row, int column) {
  const float* from = matrix + row * COLUMNS + column;
  const auto has = [&](int i) { return row < ROWS && column + i < COLUMNS; };
  if (COLUMNS % 4 == 0) return has(0) ? *reinterpret_cast<const float4*>(from) : float4{};
  return {has(0) ? from[0] : 0.f, has(1) ? from[1] : 0.f, has(2) ? from[2] : 0.f, has(3) ? from[3] : 0.f};
}

__device__ __forceinline__ void store4(float* out, int row, int column, float4 v) {
  if (row >= M || column >= N) return;
  float* to = out + row * N + column;
  if (N % 4 == 0) {
    *reinterpret_cast<float4*>(to) = v;
    return;
  }
  to[0] = v.x;
  if (column + 1 < N) to[1] = v.y;
  if (column + 2 < N) to[2] = v.z;
  if (column + 3 < N) to[3] = v.w;
}

// A warp takes one step of 16 rows of A, or of 32 columns of B.
extern "C" __global__ void __launch_bounds__(256)
split_operands(const float* __restrict__ A, const float* __restrict__ B, uint4* a_tiles, uint4* b_tiles) {
  const int warp = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp < A_WARPS) {
    const int row = warp / int(STEPS) * 16, step = warp % int(STEPS);
    const float4 upper = load4<M, K>(A, row + lane / 4, step * 16 + lane % 4 * 4);
    const float4 lower = load4<M, K>(A, row + lane / 4 + 8, step * 16 + lane % 4 * 4);
    uint4 high, low;
    split(upper.x, upper.y, high.x, low.x);
    split(lower.x, lower.y, high.y, low.y);
    split(upper.z, upper.w, high.z, low.z);
    split(lower.z, lower.w, high.w, low.w);
    uint4* to = a_tiles + (row / TILE_M * STEPS + step) * A_VECTORS + row % TILE_M * 4 + lane;
    to[0] = high;
    to[32] = low;
  } else if (warp < A_WARPS + B_WARPS) {
    constexpr int ACROSS = TILES_N * TILE_N / 32;
    const int column = int(warp - A_WARPS) % ACROSS * 32, step = int(warp - A_WARPS) / ACROSS;
    float v[4][4];
#pragma unroll
    for (int k = 0; k < 4; k++) {
      const float4 four = load4<K, N>(B, step * 16 + lane % 4 * 4 + k, column + lane / 4 * 4);
      v[0][k] = four.x, v[1][k] = four.y, v[2][k] = four.z, v[3][k] = four.w;
    }
    uint4* to = b_tiles + (column / TILE_N * STEPS + step) * B_VECTORS + column % TILE_N * 4 + lane;
#pragma unroll
    for (int n = 0; n < 4; n++) {
      uint4 parts;  // x and y are high, z and w low
      split(v[n][0], v[n][1], parts.x, parts.z);
      split(v[n][2], v[n][3], parts.y, parts.w);
      to[n * 32] = parts;
    }
  }
}

__device__ __forceinline__ void copy_async(void* to, const void* from) {
  const u32 address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
}

__device__ __forceinline__ void mma(float (&d)[4], const uint4& a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// Each warp works out 64 x 64 of the tile.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
multiply(const uint4* __restrict__ a_tiles, const uint4* __restrict__ b_tiles, float* __restrict__ out) {
  extern __shared__ uint4 stages[];
  // Tiles are numbered down bands of rows, so that those in work at one time share their operands in L2.
  constexpr int PER_BAND = BAND * TILES_N;
  const int band_top = blockIdx.x / PER_BAND * BAND, band_rows = min(int(BAND), int(TILES_M) - band_top);
  const int tile_m = band_top + blockIdx.x % PER_BAND % band_rows, tile_n = blockIdx.x % PER_BAND / band_rows;
  const int lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 % 2, warp_n = threadIdx.x / 64;
  a_tiles += tile_m * STEPS * A_VECTORS + threadIdx.x;
  b_tiles += tile_n * STEPS * B_VECTORS + threadIdx.x;

  const auto fetch = [&](int step) {
    if (step < STEPS) {
      uint4* to = stages + step % u32(STAGES) * STAGE_VECTORS + threadIdx.x;
#pragma unroll
      for (int i = 0; i < A_VECTORS; i += THREADS) copy_async(to + i, a_tiles + step * A_VECTORS + i);
#pragma unroll
      for (int i = 0; i < B_VECTORS; i += THREADS) copy_async(to + A_VECTORS + i, b_tiles + step * B_VECTORS + i);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  for (int step = 0; step < STAGES - 1; step++) fetch(step);

  float sum[4][8][4] = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    asm volatile("cp.async.wait_group %0;" ::"n"(int(STAGES) - 2) : "memory");
    __syncthreads();
    const uint4* stage = stages + step % u32(STAGES) * STAGE_VECTORS + lane;
    uint4 a_high[4], a_low[4];
#pragma unroll
    for (int m = 0; m < 4; m++) a_high[m] = stage[warp_m * 256 + m * 64], a_low[m] = stage[warp_m * 256 + m * 64 + 32];
#pragma unroll
    for (int n = 0; n < 8; n++) {
      const uint4 b = stage[A_VECTORS + warp_n * 256 + n * 32];
      // Tensor cores truncate as they add, which would bias a long sum. They get a short one; fp32 adds the rest.
      float d[4][4] = {};
#pragma unroll
      for (int m = 0; m < 4; m++) mma(d[m], a_low[m], b.x, b.y);
#pragma unroll
      for (int m = 0; m < 4; m++) mma(d[m], a_high[m], b.z, b.w);
#pragma unroll
      for (int m = 0; m < 4; m++) mma(d[m], a_high[m], b.x, b.y);
#pragma unroll
      for (int i = 0; i < 16; i++) sum[i / 4][n][i % 4] += d[i / 4][i % 4];
      if (n == 1) fetch(step + STAGES - 1);  // once the tensor cores have work to hide it behind
    }
  }

  const int top = tile_m * TILE_M + warp_m * 64 + lane / 4, left = tile_n * TILE_N + warp_n * 64 + lane % 4 * 8;
#pragma unroll
  for (int m = 0; m < 4; m++)
#pragma unroll
    for (int n = 0; n < 8; n += 4)
#pragma unroll
      for (int i = 0; i < 4; i++)
        store4(out, top + m * 16 + i / 2 * 8, left + n * 8 + i % 2 * 4,
               make_float4(sum[m][n][i], sum[m][n + 1][i], sum[m][n + 2][i], sum[m][n + 3][i]));
}
