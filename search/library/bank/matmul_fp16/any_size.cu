// idea: Tensor cores for any size: tiles are padded with zeros on their way into shared memory, and only the
//   elements that exist are stored. Several small blocks on each SM hide one another's loads.
// category: compute
// precision: fp16
/* plan
requires = ["A_numel == A_dim0 * A_dim1", "B_numel == A_dim1 * B_dim1", "max(A_dim0, A_dim1, B_dim1) <= 2000000000"]
tune = { TILE = [128, 64], TILE_K = [64, 32] }
define = { THREADS = "2 * TILE", TILES_N = "cdiv(B_dim1, TILE)" }

[[launch]]
kernel = "matmul"
grid = ["cdiv(A_dim0, TILE) * TILES_N"]
block = ["THREADS"]
args = ["A", "B", "out"]
*/
// Limited by its loads, which are not pipelined, and are two bytes wide when a row's length is no multiple of 8.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int M = A_dim0, K = A_dim1, N = B_dim1;
constexpr int PIECES = TILE / 32;  // of 16 columns, in a warp's 32 x TILE / 2 share

// d (16 x 8) += a (16 x 16) * b (16 x 8). A lane holds columns 2 * (lane % 4) and the next of row lane / 4 in
// d[0] and d[1], and the same of the row eight below in d[2] and d[3].
DEVICE void mma(float* d, const u32* a, const u32* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
      " {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
DEVICE void mma_16x16(float* d, const u32* a, const u32* b) { mma(d, a, b), mma(d + 4, a, b + 2); }

// What a 16 x 16 piece of shared memory is to mma: a, or b stored with its rows along K or along N.
enum Operand { A_MK, B_KN, B_NK };
template <Operand OPERAND> DEVICE int lane_row(int lane) {
  return OPERAND == B_NK ? lane % 8 + lane / 16 * 8 : lane % 16;
}
template <Operand OPERAND> DEVICE int lane_chunk(int lane) { return OPERAND == B_NK ? lane / 8 % 2 : lane / 16; }
template <Operand OPERAND> DEVICE void ldmatrix(u32* r, u32 address) {
  if (OPERAND == B_KN)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

// A tile in shared memory. Its rows are padded by 16 bytes, so that ldmatrix meets no bank twice.
template <int ROWS, int COLUMNS> struct Tile {
  alignas(16) __half at[ROWS][COLUMNS + 8];

  // Copies the corner of a matrix that has `rows` x `columns` left, with zeros beyond. Where PITCH keeps rows aligned
  // it moves 16 bytes at a time, and otherwise single elements.
  template <long long PITCH> __device__ __forceinline__ void fill(const __half* from, int rows, int columns) {
    if constexpr (PITCH % 8 == 0) fill_with<uint4>(from, PITCH, rows, columns);
    else fill_with<unsigned short>(from, PITCH, rows, columns);
  }
  template <class Word>
  __device__ __forceinline__ void fill_with(const __half* from, long long pitch, int rows, int columns) {
    constexpr int WORD = sizeof(Word) / 2, WORDS = COLUMNS / WORD;
    static_assert(ROWS * WORDS % THREADS == 0);
#pragma unroll 16
    for (int pass = 0; pass < ROWS * WORDS / THREADS; pass++) {
      const int i = pass * THREADS + threadIdx.x, row = i / WORDS, column = i % WORDS * WORD;
      Word word = {};
      if (row < rows && column < columns) word = __ldg(reinterpret_cast<const Word*>(from + row * pitch + column));
      *reinterpret_cast<Word*>(&at[row][column]) = word;
    }
  }
  template <Operand OPERAND> __device__ __forceinline__ void load_piece(u32* r, int row, int column) const {
    const int lane = threadIdx.x % 32;
    const __half* mine = &at[row + lane_row<OPERAND>(lane)][column + 8 * lane_chunk<OPERAND>(lane)];
    ldmatrix<OPERAND>(r, __cvta_generic_to_shared(mine));
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2)
matmul(const __half* __restrict__ A, const __half* __restrict__ B, __half* __restrict__ out) {
  __shared__ Tile<TILE, TILE_K> a_tile;
  __shared__ Tile<TILE_K, TILE> b_tile;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / 2 * 32, warp_column = warp % 2 * (TILE / 2);
  const long long top = blockIdx.x / TILES_N * TILE, left = blockIdx.x % TILES_N * TILE;

  float sums[2][8 * PIECES] = {};
  for (long long start = 0; start < K; start += TILE_K) {
    a_tile.fill<K>(A + top * K + start, M - top, K - start);
    b_tile.fill<N>(B + start * N + left, K - start, N - left);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
      u32 a[2][4], b[4];
      a_tile.load_piece<A_MK>(a[0], warp_row, k);
      a_tile.load_piece<A_MK>(a[1], warp_row + 16, k);
#pragma unroll
      for (int n = 0; n < PIECES; n++) {
        b_tile.load_piece<B_KN>(b, k, warp_column + 16 * n);
        mma_16x16(sums[0] + 8 * n, a[0], b);
        mma_16x16(sums[1] + 8 * n, a[1], b);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int strip = 0; strip < 2; strip++) {
#pragma unroll
    for (int i = 0; i < 8 * PIECES; i++) {
      const long long row = top + warp_row + 16 * strip + lane / 4 + i / 2 % 2 * 8;
      const long long column = left + warp_column + i / 4 * 8 + lane % 4 * 2 + i % 2;
      if (row < M && column < N) out[row * N + column] = __float2half(sums[strip][i]);
    }
  }
}
