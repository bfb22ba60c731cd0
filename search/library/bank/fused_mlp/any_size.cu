// idea: Three launches for any size: each layer is a zero-padded tensor-core product with its bias and ReLU applied
//   before the store, and then one warp normalises each row.
// category: compute
// precision: fp16
/* plan
requires = ["ROWS <= 2000000000"]
tune = { TILE = [128, 64], TILE_K = [64, 32] }

[define]
THREADS = "2 * TILE"
INPUTS = "fc1_weight_dim1"
HIDDEN = "fc1_weight_dim0"
OUTPUTS = "fc2_weight_dim0"
ROWS = "x_numel // INPUTS"

[workspace]
hidden = { dtype = "float16", shape = ["ROWS", "HIDDEN"] }
summed = { dtype = "float32", shape = ["ROWS", "OUTPUTS"] }

[[launch]]
kernel = "first_layer"
grid = ["cdiv(ROWS, TILE) * cdiv(HIDDEN, TILE)"]
block = ["THREADS"]
args = ["x", "fc1_weight", "fc1_bias", "hidden"]

[[launch]]
kernel = "second_layer"
grid = ["cdiv(ROWS, TILE) * cdiv(OUTPUTS, TILE)"]
block = ["THREADS"]
args = ["hidden", "fc2_weight", "fc2_bias", "summed"]

[[launch]]
kernel = "layer_norm"
grid = ["cdiv(ROWS, 8)"]
block = [256]
args = ["summed", "ln_weight", "ln_bias", "out"]
*/
// Limited by memory: unlike the fused kernels, it writes the hidden values out and reads them back.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int PIECES = TILE / 32;  // of 16 columns, in a warp's 32 x TILE / 2 share
constexpr float EPSILON = 1e-5f;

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

// The block's tile of in (ROWS x K) times the transpose of weight (N x K), plus bias. `store` takes each element.
template <int K, int N, class Store>
DEVICE void linear(const __half* in, const __half* weight, const __half* bias, Store store) {
  __shared__ Tile<TILE, TILE_K> in_tile, weight_tile;
  constexpr int TILES_N = (N + TILE - 1) / TILE;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / 2 * 32, warp_column = warp % 2 * (TILE / 2);
  const long long top = blockIdx.x / TILES_N * TILE, left = blockIdx.x % TILES_N * TILE;

  float sums[2][8 * PIECES] = {};
#pragma unroll 1
  for (int start = 0; start < K; start += TILE_K) {
    in_tile.fill<K>(in + top * K + start, ROWS - top, K - start);
    weight_tile.fill<K>(weight + left * K + start, N - left, K - start);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) {
      u32 a[2][4], b[4];
      in_tile.load_piece<A_MK>(a[0], warp_row, k);
      in_tile.load_piece<A_MK>(a[1], warp_row + 16, k);
#pragma unroll
      for (int n = 0; n < PIECES; n++) {
        weight_tile.load_piece<B_NK>(b, warp_column + 16 * n, k);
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
      if (row < ROWS && column < N) store(row * N + column, sums[strip][i] + __half2float(bias[column]));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
first_layer(const __half* __restrict__ x, const __half* __restrict__ weight, const __half* __restrict__ bias,
            __half* __restrict__ hidden) {
  // Unlike fmaxf, the comparison passes a NaN on.
  linear<INPUTS, HIDDEN>(x, weight, bias, [=](long long at, float sum) { hidden[at] = sum < 0.f ? 0.f : sum; });
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
second_layer(const __half* __restrict__ hidden, const __half* __restrict__ weight, const __half* __restrict__ bias,
             float* __restrict__ summed) {
  linear<HIDDEN, OUTPUTS>(hidden, weight, bias, [=](long long at, float sum) { summed[at] = sum; });
}

DEVICE float warp_total(float value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

extern "C" __global__ void __launch_bounds__(256)
layer_norm(const float* __restrict__ summed, const __half* __restrict__ weight, const __half* __restrict__ bias,
           __half* __restrict__ out) {
  const long long row = blockIdx.x * 8ll + threadIdx.x / 32;
  if (row >= ROWS) return;
  const int lane = threadIdx.x % 32;
  const float* values = summed + row * OUTPUTS;
  float sum = 0.f, squares = 0.f;
  for (int i = lane; i < OUTPUTS; i += 32) sum += values[i];
  const float mean = warp_total(sum) / OUTPUTS;
  for (int i = lane; i < OUTPUTS; i += 32) squares += (values[i] - mean) * (values[i] - mean);
  const float scale = rsqrtf(warp_total(squares) / OUTPUTS + EPSILON);
  for (int i = lane; i < OUTPUTS; i += 32)
    out[row * OUTPUTS + i] = (values[i] - mean) * scale * __half2float(weight[i]) + __half2float(bias[i]);
}
