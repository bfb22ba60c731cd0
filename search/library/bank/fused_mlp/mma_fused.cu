// idea: Both layers and the LayerNorm in one pass on mma.sync. A warp keeps its 32 rows of x and of the output in
//   registers, and hands each few hidden values straight to the second layer while cp.async streams the weights.
// category: memory
// precision: fp16
/* plan
requires = ["fc1_weight_dim1 == 128", "fc2_weight_dim0 == 128", "fc1_weight_dim0 % 64 == 0", "SHARED <= 101376",
            "x_numel % (128 * THREADS) == 0"]
tune = { THREADS = [128, 256], UNITS = [32, 16] }
define = { SHARED = "32768 + 256 * THREADS + 1536 + 2 * fc1_weight_dim0" }

[[launch]]
kernel = "fused_mlp"
grid = ["x_numel // (128 * THREADS)"]
block = ["THREADS"]
shared = "SHARED"
args = ["x", "fc1_weight", "fc1_bias", "fc2_weight", "fc2_bias", "ln_weight", "ln_bias", "out"]
*/
// Limited by the rate of mma.sync. UNITS hidden values are in registers at a time; more would spill.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int HIDDEN = fc1_weight_dim0, ROWS = THREADS, CHUNK = 64, STEPS = HIDDEN / CHUNK;
constexpr float EPSILON = 1e-5f;
// Shared memory: one stage (a chunk of each weight), x, Vectors. Once x is in registers its room is a second stage.
constexpr int WEIGHT_BYTES = CHUNK * 256, STAGE_BYTES = 2 * WEIGHT_BYTES, VECTORS = STAGE_BYTES + ROWS * 256;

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

// The byte offset of a 16-byte chunk in a tile. The XOR spreads the same chunk of eight rows over all the banks.
template <int COLUMNS> DEVICE u32 swizzled(u32 row, u32 chunk) {
  return row * COLUMNS * 2 + (chunk ^ (COLUMNS == 32 ? row / 2 % 4 : row % 8)) * 16;
}
template <int COLUMNS, Operand OPERAND> DEVICE void load_piece(u32* r, u32 tile, int row, int column, int lane) {
  const u32 mine = swizzled<COLUMNS>(lane_row<OPERAND>(lane), lane_chunk<OPERAND>(lane));
  ldmatrix<OPERAND>(r, tile + (mine ^ column % 64 * 2) + column / 64 * 128 + row * COLUMNS * 2);
}

// The block starts copying a tile. `wanted` is a predicate, since a branch would stop copies mixing with products.
template <int ROWS, int COLUMNS> DEVICE void fetch(u32 tile, const __half* from, int pitch, bool wanted = true) {
  constexpr int CHUNKS = COLUMNS / 8, ROWS_AT_ONCE = THREADS / CHUNKS;
  static_assert(ROWS % ROWS_AT_ONCE == 0 && ROWS_AT_ONCE % 8 == 0);
  const u32 row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
  tile += swizzled<COLUMNS>(row, chunk);
  from += row * pitch + chunk * 8;
  asm("" : "+r"(tile), "+l"(from));  // or the compiler keeps each copy's address in registers of its own
#pragma unroll
  for (int i = 0; i < ROWS; i += ROWS_AT_ONCE)
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
                 ::"r"(tile + i * COLUMNS * 2), "l"(from + i * pitch), "r"(int(wanted)) : "memory");
}
DEVICE void fetch_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void fetch_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  __syncthreads();
}

// A warp writes 16 rows. They pass through shared memory of its own, so that each lane stores 16 bytes at a time.
template <int COLUMNS> DEVICE void store_rows(__half* to, int pitch, const u32* pairs, char* staging, int lane) {
  constexpr int CHUNKS = COLUMNS / 8;
#pragma unroll
  for (int i = 0; i < 2 * CHUNKS; i++)
    *reinterpret_cast<u32*>(staging + swizzled<COLUMNS>(lane / 4 + i % 2 * 8, i / 2) + lane % 4 * 4) = pairs[i];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; i += 32 / CHUNKS) {
    const int row = i + lane / CHUNKS, chunk = lane % CHUNKS;
    *reinterpret_cast<uint4*>(to + row * pitch + chunk * 8) =
        *reinterpret_cast<const uint4*>(staging + swizzled<COLUMNS>(row, chunk));
  }
}

// Four neighbouring lanes share a row of a tensor-core result.
DEVICE float row_total(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

// Bias and ReLU on a pair of hidden values. Unlike fmaxf, this ReLU passes a NaN on.
DEVICE u32 activate(float low, float high, __half2 bias) {
  const __half2 pair = __hfma2_relu(__floats2half2_rn(low, high), __float2half2_rn(1.f), bias);
  return reinterpret_cast<const u32&>(pair);
}

// The vectors that every row needs, kept in shared memory.
struct Vectors {
  float2 fc2_bias[64], ln_weight[64], ln_bias[64];
  __half2 fc1_bias[HIDDEN / 2];

  __device__ void load(int thread, int threads, const __half2* first, const __half2* second, const __half2* weight,
                       const __half2* bias) {
    if (thread < 64) {
      const __half2 loaded[3] = {second[thread], weight[thread], bias[thread]};
      fc2_bias[thread] = __half22float2(loaded[0]);
      ln_weight[thread] = __half22float2(loaded[1]);
      ln_bias[thread] = __half22float2(loaded[2]);
    } else {  // other warps, so that the two waits for memory overlap
#pragma unroll 4
      for (int i = thread - 64; i < HIDDEN / 2; i += threads - 64) fc1_bias[i] = __ldg(first + i);
    }
  }
};

// Adds the second bias to the two rows in which a lane holds sums, normalises them and rounds them to fp16.
DEVICE void layer_norm(u32 (&pairs)[32], float (&sums)[64], const Vectors& vectors, int lane) {
  float mean[2] = {}, scale[2] = {};
#pragma unroll
  for (int i = 0; i < 32; i++) {
    const float2 bias = vectors.fc2_bias[i / 2 * 4 + lane % 4];
    mean[i % 2] += (sums[2 * i] += bias.x) + (sums[2 * i + 1] += bias.y);
  }
#pragma unroll
  for (int row = 0; row < 2; row++) mean[row] = row_total(mean[row]) / 128;
#pragma unroll
  for (int i = 0; i < 64; i++) {  // centred first: E[y^2] - E[y]^2 would cancel
    sums[i] -= mean[i / 2 % 2];
    scale[i / 2 % 2] += sums[i] * sums[i];
  }
#pragma unroll
  for (int row = 0; row < 2; row++) scale[row] = rsqrtf(row_total(scale[row]) / 128 + EPSILON);
#pragma unroll
  for (int i = 0; i < 32; i++) {
    const float2 weight = vectors.ln_weight[i / 2 * 4 + lane % 4], bias = vectors.ln_bias[i / 2 * 4 + lane % 4];
    pairs[i] = pack(sums[2 * i] * scale[i % 2] * weight.x + bias.x, sums[2 * i + 1] * scale[i % 2] * weight.y + bias.y);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
fused_mlp(const __half* __restrict__ x, const __half* __restrict__ fc1_weight, const __half2* __restrict__ fc1_bias,
          const __half* __restrict__ fc2_weight, const __half2* __restrict__ fc2_bias,
          const __half2* __restrict__ ln_weight, const __half2* __restrict__ ln_bias, __half* __restrict__ out) {
  extern __shared__ __align__(128) char memory[];
  const u32 shared = __cvta_generic_to_shared(memory);
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 32;
  const long long first_row = 1ll * blockIdx.x * ROWS;

  const auto fetch_step = [&](int step) {
    const u32 stage = shared + step % 2 * STAGE_BYTES;
    fetch<CHUNK, 128>(stage, fc1_weight + step * CHUNK * 128, 128, step < STEPS);
    fetch<128, CHUNK>(stage + WEIGHT_BYTES, fc2_weight + step * CHUNK, HIDDEN, step < STEPS);
    fetch_commit();
  };
  fetch<ROWS, 128>(shared + STAGE_BYTES, x + first_row * 128, 128);
  fetch_step(0);
  Vectors& vectors = *reinterpret_cast<Vectors*>(memory + VECTORS);
  vectors.load(threadIdx.x, THREADS, fc1_bias, fc2_bias, ln_weight, ln_bias);
  fetch_wait<0>();
  u32 rows[2][8][4];
#pragma unroll
  for (int i = 0; i < 16; i++)
    load_piece<128, A_MK>(rows[i / 8][i % 8], shared + STAGE_BYTES + warp_row * 256, i / 8 * 16, i % 8 * 16, lane);

  float output[2][64] = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    const u32 first = shared + step % 2 * STAGE_BYTES, second = first + WEIGHT_BYTES;
    fetch_wait<0>();  // its barrier also says that every warp has left the other stage
    fetch_step(step + 1);
#pragma unroll
    for (int unit = 0; unit < CHUNK; unit += UNITS) {
      u32 b[4];
      float hidden[2][UNITS / 2] = {};
#pragma unroll
      for (int k = 0; k < 8; k++) {
#pragma unroll
        for (int n = 0; n < UNITS / 16; n++) {
          load_piece<128, B_NK>(b, first, unit + 16 * n, 16 * k, lane);
          mma_16x16(hidden[0] + 8 * n, rows[0][k], b);
          mma_16x16(hidden[1] + 8 * n, rows[1][k], b);
        }
      }
      u32 active[2][UNITS / 4];  // a result's layout is also that of the next product's first operand
#pragma unroll
      for (int i = 0; i < UNITS / 4; i++) {
        const __half2 bias = vectors.fc1_bias[(step * CHUNK + unit) / 2 + i / 2 * 4 + lane % 4];
        active[0][i] = activate(hidden[0][2 * i], hidden[0][2 * i + 1], bias);
        active[1][i] = activate(hidden[1][2 * i], hidden[1][2 * i + 1], bias);
      }
#pragma unroll
      for (int k = 0; k < UNITS / 16; k++) {
#pragma unroll
        for (int n = 0; n < 8; n++) {
          load_piece<CHUNK, B_NK>(b, second, 16 * n, unit + 16 * k, lane);
          mma_16x16(output[0] + 8 * n, active[0] + 4 * k, b);
          mma_16x16(output[1] + 8 * n, active[1] + 4 * k, b);
        }
      }
    }
  }

  __syncthreads();  // the stages make room for the output
#pragma unroll
  for (int strip = 0; strip < 2; strip++) {
    u32 pairs[32];
    layer_norm(pairs, output[strip], vectors, lane);
    const int row = warp_row + 16 * strip;
    store_rows<128>(out + (first_row + row) * 128, 128, pairs, memory + row * 256, lane);
  }
}
