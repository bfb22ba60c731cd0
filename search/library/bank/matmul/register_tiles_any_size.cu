// idea: Plain fp32 multiply-adds for any size, with no workspace: each thread keeps 8 x 8 or 8 x 16 sums in registers,
//   and the next slices of A and B travel from memory while the present ones are multiplied from shared memory.
// category: compute
// precision: fp32
/* plan
requires = ["max(A_dim0, A_dim1, B_dim1) <= 2000000000"]
tune = { THREADS = [128, 256], DEPTH = [8, 16] }
define = { TILE = 128, TILES_N = "cdiv(B_dim1, TILE)" }

[[launch]]
kernel = "multiply"
grid = ["cdiv(A_dim0, TILE) * TILES_N"]
block = ["THREADS"]
args = ["A", "B", "out"]
*/
constexpr long long M = A_dim0, K = A_dim1, N = B_dim1;
constexpr int LOADS = TILE * DEPTH / 4 / THREADS;  // vectors of each operand that a thread fetches for one slice
constexpr int QUADS = 512 / THREADS;               // groups of four columns that a thread sums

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

extern "C" __global__ void __launch_bounds__(THREADS, 2)
multiply(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ out) {
  // A is stored transposed, so that a thread reads four rows at once; the padding spreads those stores over the banks.
  __shared__ __align__(16) float a_slices[2][DEPTH][TILE + 4], b_slices[2][DEPTH][TILE];
  const int top = blockIdx.x / int(TILES_N) * TILE, left = blockIdx.x % int(TILES_N) * TILE;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int row = warp % 2 * 64 + lane / 2 % 8 * 4, column = warp / 2 * 16 * QUADS + (lane / 16 * 2 + lane % 2) * 4;

  float4 a_next[LOADS], b_next[LOADS];
  const auto fetch = [&](int k) {
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      const unsigned at = 4 * (threadIdx.x + i * THREADS);
      a_next[i] = load4<M, K>(A, top + at / unsigned(DEPTH), k + at % unsigned(DEPTH));
      b_next[i] = load4<K, N>(B, k + at / unsigned(TILE), left + at % unsigned(TILE));
    }
  };
  const auto publish = [&](int turn) {
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
      const unsigned at = 4 * (threadIdx.x + i * THREADS);
      float* a = &a_slices[turn][at % unsigned(DEPTH)][at / unsigned(DEPTH)];
      a[0] = a_next[i].x, a[TILE + 4] = a_next[i].y, a[2 * (TILE + 4)] = a_next[i].z, a[3 * (TILE + 4)] = a_next[i].w;
      *reinterpret_cast<float4*>(&b_slices[turn][at / unsigned(TILE)][at % unsigned(TILE)]) = b_next[i];
    }
    __syncthreads();
  };

  float4 sum[8][QUADS] = {};
  fetch(0);
#pragma unroll 1
  for (int first = 0, turn = 0; first < K; first += DEPTH, turn ^= 1) {
    publish(turn);
    fetch(first + DEPTH);
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      const float4 upper = *reinterpret_cast<const float4*>(&a_slices[turn][k][row]);
      const float4 lower = *reinterpret_cast<const float4*>(&a_slices[turn][k][row + 32]);
      const float a[8] = {upper.x, upper.y, upper.z, upper.w, lower.x, lower.y, lower.z, lower.w};
#pragma unroll
      for (int quad = 0; quad < QUADS; quad++) {
        const float4 b = *reinterpret_cast<const float4*>(&b_slices[turn][k][column + 16 * quad]);
#pragma unroll
        for (int i = 0; i < 8; i++) {
          float4& s = sum[i][quad];
          s = make_float4(fmaf(a[i], b.x, s.x), fmaf(a[i], b.y, s.y), fmaf(a[i], b.z, s.z), fmaf(a[i], b.w, s.w));
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 8; i++)
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++)
      store4(out, top + row + i / 4 * 32 + i % 4, left + column + 16 * quad, sum[i][quad]);
}
