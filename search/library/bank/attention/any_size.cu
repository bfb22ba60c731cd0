// idea: Flash attention on tensor cores for any length and head size: tiles are padded with zeros, keys past the end
//   score minus infinity, and a head wider than 128 is taken in slices.
// category: memory
// precision: fp16
/* plan
requires = ["K_dim0 == Q_dim0", "K_dim1 == Q_dim1", "max(Q_dim2, K_dim2) <= 2000000000"]
tune = { THREADS = [128, 256], KEYS = [64, 32] }
define = { QUERIES = "THREADS // 2", SLICE = "min(128, cdiv(max(Q_dim3, V_dim3), 64) * 64)" }

[[launch]]
kernel = "attention"
grid = ["Q_dim0 * Q_dim1 * cdiv(Q_dim2, QUERIES)", "cdiv(V_dim3, SLICE)"]
block = ["THREADS"]
shared = "(QUERIES + 2 * KEYS) * (SLICE + 8) * 2"
args = ["Q", "K", "V", "out"]
*/
// Limited by its loads, which are not pipelined. Each slice of a wide head's output works the scores out again.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int TILES_PER_HEAD = (Q_dim2 + QUERIES - 1) / QUERIES;

DEVICE u32 pack(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const u32&>(pair);
}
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

// Four neighbouring lanes share a row of a tensor-core result.
DEVICE float row_total(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

struct Tiles {
  Tile<QUERIES, SLICE> queries;
  Tile<KEYS, SLICE> keys, values;
};

// Turns scores into weights, and brings the earlier output and totals of the lane's two rows to the new maximum.
// fmaxf drops a NaN score, but its weight keeps it.
DEVICE void weigh(float (&scores)[KEYS / 2], float (&output)[SLICE / 2], float (&top)[2], float (&total)[2]) {
  const float scale_log2 = 1.4426950408889634f / sqrtf(Q_dim3);
  float next[2] = {top[0], top[1]}, correction[2];
#pragma unroll
  for (int i = 0; i < KEYS / 2; i++) next[i / 2 % 2] = fmaxf(next[i / 2 % 2], scores[i]);
#pragma unroll
  for (int row = 0; row < 2; row++) {
    next[row] = fmaxf(next[row], __shfl_xor_sync(~0u, next[row], 1));
    next[row] = fmaxf(next[row], __shfl_xor_sync(~0u, next[row], 2));
    correction[row] = exp2f((top[row] - next[row]) * scale_log2);
    top[row] = next[row];
    total[row] *= correction[row];
  }
#pragma unroll
  for (int i = 0; i < KEYS / 2; i++) total[i / 2 % 2] += scores[i] = exp2f((scores[i] - top[i / 2 % 2]) * scale_log2);
#pragma unroll
  for (int i = 0; i < SLICE / 2; i++) output[i] *= correction[i / 2 % 2];
}

extern "C" __global__ void __launch_bounds__(THREADS)
attention(const __half* __restrict__ Q, const __half* __restrict__ K, const __half* __restrict__ V,
          __half* __restrict__ out) {
  extern __shared__ __align__(16) char memory[];
  Tiles& tiles = *reinterpret_cast<Tiles*>(memory);
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 16;
  const long long head = blockIdx.x / TILES_PER_HEAD, first_query = blockIdx.x % TILES_PER_HEAD * QUERIES;
  const int left = blockIdx.y * SLICE;
  Q += (head * Q_dim2 + first_query) * Q_dim3;
  K += head * K_dim2 * Q_dim3;
  V += head * K_dim2 * V_dim3 + left;
  out += (head * Q_dim2 + first_query) * V_dim3 + left;

  float output[SLICE / 2] = {}, top[2] = {-1e30f, -1e30f}, total[2] = {};
  for (int key = 0; key < K_dim2; key += KEYS) {
    float scores[KEYS / 2] = {};
    for (int start = 0; start < Q_dim3; start += SLICE) {
      __syncthreads();
      if (key == 0 || Q_dim3 > SLICE) tiles.queries.fill<Q_dim3>(Q + start, Q_dim2 - first_query, Q_dim3 - start);
      tiles.keys.fill<Q_dim3>(K + key * Q_dim3 + start, K_dim2 - key, Q_dim3 - start);
      if (start == 0) tiles.values.fill<V_dim3>(V + key * V_dim3, K_dim2 - key, V_dim3 - left);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < SLICE; k += 16) {
        u32 a[4], b[4];
        tiles.queries.load_piece<A_MK>(a, warp_row, k);
#pragma unroll
        for (int n = 0; n < KEYS; n += 16) {
          tiles.keys.load_piece<B_NK>(b, n, k);
          mma_16x16(scores + n / 2, a, b);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < KEYS / 2; i++)
      if (K_dim2 % KEYS && key + i / 4 * 8 + lane % 4 * 2 + i % 2 >= K_dim2) scores[i] = __int_as_float(0xff800000);
    weigh(scores, output, top, total);
#pragma unroll
    for (int k = 0; k < KEYS; k += 16) {
      u32 a[4], b[4];  // a result's layout is also that of the next product's first operand
#pragma unroll
      for (int i = 0; i < 4; i++) a[i] = pack(scores[k / 2 + 2 * i], scores[k / 2 + 2 * i + 1]);
#pragma unroll
      for (int n = 0; n < SLICE; n += 16) {
        tiles.values.load_piece<B_KN>(b, k, n);
        mma_16x16(output + n / 2, a, b);
      }
    }
  }

  const float inverse[2] = {1.f / row_total(total[0]), 1.f / row_total(total[1])};
#pragma unroll
  for (int i = 0; i < SLICE / 2; i++) {
    const int row = warp_row + lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (first_query + row < Q_dim2 && left + column < V_dim3)
      out[row * V_dim3 + column] = __float2half(output[i] * inverse[i / 2 % 2]);
  }
}
