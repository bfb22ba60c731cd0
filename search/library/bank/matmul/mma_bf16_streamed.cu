// idea: Split each operand into two bf16 parts in fragment order, and stream the fragments through L1 straight into
//   registers. Three products accumulate in place, and their bulk moves to a coarse sum before truncation can bias it.
// category: memory
// precision: fp32
/* plan
requires = ["max(A_dim0, A_dim1) <= 16000000", "B_dim1 <= 16000000"]
tune = { TILE_N = [128, 256], GROUP = [1, 2] }

[define]
TILE_M = 128
BAND = 16
FOLD_STEPS = 16
SYNC_STEPS = 16
STEPS = "cdiv(A_dim1, 32) * 2"
TILES_M = "cdiv(A_dim0, TILE_M)"
TILES_N = "cdiv(B_dim1, TILE_N)"
A_WARPS = "TILES_M * TILE_M // 16 * STEPS"
B_WARPS = "TILES_N * TILE_N // 32 * STEPS"

[workspace]
a_tiles = { dtype = "int32", shape = ["TILES_M * STEPS + 1", "TILE_M", 16] }
b_tiles = { dtype = "int32", shape = ["TILES_N * STEPS + 1", "TILE_N", 16] }

[[launch]]
kernel = "split_operands"
grid = ["cdiv(A_WARPS + B_WARPS, 8)"]
block = [256]
args = ["A", "B", "a_tiles", "b_tiles"]

[[launch]]
kernel = "multiply"
grid = ["TILES_M * TILES_N"]
block = ["TILE_N"]
shared = "TILE_N * 256"
args = ["a_tiles", "b_tiles", "out"]
*/
// The order of K within a step, and of the columns within 32, is free as long as both sides agree. It is chosen so
// that a lane reads and writes four neighbours. An infinite input gives NaN, since its low part is inf - inf.
// Each workspace ends with one spare step, which the last prefetch reads and nothing uses.
using u32 = unsigned;
constexpr long long M = A_dim0, K = A_dim1, N = B_dim1;
constexpr int THREADS = TILE_N, A_VECTORS = TILE_M * 4, B_VECTORS = TILE_N * 4;

__device__ __forceinline__ u32 to_bf16_pair(float first, float second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ __forceinline__ float first_of(u32 pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float second_of(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

// high + low holds 16 significant bits of each value, and keeps fp32's range.
__device__ __forceinline__ void split(float first, float second, u32& high, u32& low) {
  high = to_bf16_pair(first, second);
  low = to_bf16_pair(first - first_of(high), second - second_of(high));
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

// The loads and the MMAs are volatile so that they reach the assembler in the order written.
__device__ __forceinline__ void load_fragment(uint4& v, const uint4* from) {
  asm volatile("ld.global.nc.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
}

__device__ __forceinline__ void mma(float (&d)[4], const uint4& a, u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// One step of 16 along K, which also loads the next. a[2 * m] is a high part, and a[2 * m + 1] its low part.
__device__ __forceinline__ void run_step(float (&sum)[4][8][4], const uint4 (&a)[8], uint4 (&a_next)[8], uint4 (&b)[8],
                                         const uint4* a_from, const uint4* b_from) {
  constexpr int WIDTH = GROUP;
#pragma unroll
  for (int first = 0; first < 8; first += WIDTH) {
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const int n = first + j;
#pragma unroll
      for (int m = 0; m < 4; m++) mma(sum[m][n], a[2 * m + 1], b[n].x, b[n].y);
    }
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const int n = first + j;
#pragma unroll
      for (int m = 0; m < 4; m++) mma(sum[m][n], a[2 * m], b[n].z, b[n].w);
    }
    if (first == 0) {  // all of this step's A has arrived, so no wait for it can catch these loads
#pragma unroll
      for (int i = 0; i < 8; i++) load_fragment(a_next[i], a_from + i * 32);
    }
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const int n = first + j;
#pragma unroll
      for (int m = 0; m < 4; m++) mma(sum[m][n], a[2 * m], b[n].x, b[n].y);
    }
#pragma unroll
    for (int j = 0; j < WIDTH; j++) load_fragment(b[first + j], b_from + (first + j) * 32);
  }
}

// Moves the bulk of two sums into their packed coarse sums, and leaves the exact remainders.
__device__ __forceinline__ void fold(u32& pair, float& first, float& second) {
  const float t0 = first + first_of(pair), t1 = second + second_of(pair);
  pair = to_bf16_pair(t0, t1);
  first = t0 - first_of(pair);
  second = t1 - second_of(pair);
}

__device__ __forceinline__ void add_coarse(u32 pair, float& first, float& second) {
  first += first_of(pair);
  second += second_of(pair);
}

// Each warp works out 64 x 64 of the tile.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
multiply(const uint4* __restrict__ a_tiles, const uint4* __restrict__ b_tiles, float* __restrict__ out) {
  extern __shared__ uint4 coarse_sums[];  // [16][THREADS], each column private to its thread
  // Tiles are numbered down bands of rows, so that those in work at one time share their operands in L2.
  constexpr int PER_BAND = BAND * TILES_N;
  const int band_top = blockIdx.x / PER_BAND * BAND, band_rows = min(int(BAND), int(TILES_M) - band_top);
  const int tile_m = band_top + blockIdx.x % PER_BAND % band_rows, tile_n = blockIdx.x % PER_BAND / band_rows;
  const int lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 % 2, warp_n = threadIdx.x / 64;
  const uint4* a_from = a_tiles + tile_m * STEPS * A_VECTORS + warp_m * 256 + lane;
  const uint4* b_from = b_tiles + tile_n * STEPS * B_VECTORS + warp_n * 256 + lane;
  uint4* coarse = coarse_sums + threadIdx.x;

  uint4 a_even[8], a_odd[8], b[8];
#pragma unroll
  for (int i = 0; i < 8; i++) load_fragment(a_even[i], a_from + i * 32);
#pragma unroll
  for (int i = 0; i < 8; i++) load_fragment(b[i], b_from + i * 32);
#pragma unroll
  for (int i = 0; i < 16; i++) coarse[i * THREADS] = make_uint4(0u, 0u, 0u, 0u);

  float sum[4][8][4] = {};
#pragma unroll 1
  for (u32 step = 0; step < u32(STEPS); step += 2) {
    // Tensor cores truncate as they add, which would bias a long sum. So the accumulators are kept small.
    if (step % u32(FOLD_STEPS) == 0 && step != 0) {
#pragma unroll
      for (int i = 0; i < 16; i++) {
        const int m = i % 4, n = i / 4 * 2;
        uint4 c = coarse[i * THREADS];
        fold(c.x, sum[m][n][0], sum[m][n][1]);
        fold(c.y, sum[m][n][2], sum[m][n][3]);
        fold(c.z, sum[m][n + 1][0], sum[m][n + 1][1]);
        fold(c.w, sum[m][n + 1][2], sum[m][n + 1][3]);
        coarse[i * THREADS] = c;
      }
    }
    if (step % u32(SYNC_STEPS) == 0) __syncthreads();  // only to keep the warps close enough for L1 hits
    run_step(sum, a_even, a_odd, b, a_from + A_VECTORS, b_from + B_VECTORS);
    run_step(sum, a_odd, a_even, b, a_from + 2 * A_VECTORS, b_from + 2 * B_VECTORS);
    a_from += 2 * A_VECTORS;
    b_from += 2 * B_VECTORS;
  }

#pragma unroll
  for (int i = 0; i < 16; i++) {
    const int m = i % 4, n = i / 4 * 2;
    const uint4 c = coarse[i * THREADS];
    add_coarse(c.x, sum[m][n][0], sum[m][n][1]);
    add_coarse(c.y, sum[m][n][2], sum[m][n][3]);
    add_coarse(c.z, sum[m][n + 1][0], sum[m][n + 1][1]);
    add_coarse(c.w, sum[m][n + 1][2], sum[m][n + 1][3]);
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
