// idea: Flash attention on mma.sync: scores stay in registers and become the next product's operand, cp.async fetches
//   the next keys and values meanwhile, and the output is rescaled only when a row's maximum has grown a lot.
// category: memory
// precision: fp16
/* plan
requires = ["Q_dim3 == 128 or Q_dim3 == 64", "V_dim3 == Q_dim3", "Q_dim2 % 128 == 0", "K_dim2 % KEYS == 0",
            "K_dim0 == Q_dim0", "K_dim1 == Q_dim1"]
tune = { THREADS = [128, 256], KEYS = [64, 32] }

[[launch]]
kernel = "attention"
grid = ["Q_dim0 * Q_dim1 * Q_dim2 // 128"]
block = ["THREADS"]
shared = "(128 + 4 * KEYS) * Q_dim3 * 2"
args = ["Q", "K", "V", "out"]
*/
// Limited by the rate of mma.sync. With 128 threads a warp has 32 queries, which halves its reads of K and V; with
// 256 it has 16 and keeps them in registers, for cards whose shared memory holds one block only. Scaling and shifting
// a score is one FMA, which holds while scaled scores stay below about 10^8; any_size.cu has no such limit.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int WIDTH = Q_dim3, QUERIES = 128, STEPS = K_dim2 / KEYS;
constexpr int STRIPS = QUERIES / 16 / (THREADS / 32);  // of 16 queries, in each warp
constexpr int ROW_BYTES = WIDTH * 2, KEYS_BYTES = KEYS * ROW_BYTES;
constexpr float SCALE_LOG2 = 1.4426950408889634 / (WIDTH == 64 ? 8 : 11.313708498984761);  // log2(e) / sqrt(WIDTH)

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

DEVICE float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// The running softmax of the two rows, eight apart, in which a lane holds scores.
struct Softmax {
  float shift[2] = {-1e30f, -1e30f};  // near the largest scaled score so far; finite, so that -inf scores give 0
  float total[4] = {};                // the sums of weights, laid out as an mma result
  float correction[2];                // the factor that brings earlier output to the present shift

  // The shift moves only when a weight would pass 2^8, which fp16 holds just as exactly, so after the first keys the
  // output hardly ever needs correcting. fmaxf drops a NaN score, but its weight will keep it.
  template <int COUNT> __device__ __forceinline__ void follow(const float (&scores)[COUNT]) {
#pragma unroll
    for (int row = 0; row < 2; row++) {
      float top = fmaxf(scores[2 * row], scores[2 * row + 1]);
#pragma unroll
      for (int i = 4 + 2 * row; i < COUNT; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 2)) * SCALE_LOG2;
      const float moved = top > shift[row] + 8.f ? top : shift[row];
      correction[row] = fast_exp2(shift[row] - moved);
      shift[row] = moved;
    }
  }

  // The weights of 16 keys, as the next product's first operand, whose layout is that of a result. A product with
  // ones adds them up as they were rounded, and in one instruction.
  __device__ __forceinline__ void weigh(u32 (&weights)[4], const float* scores) {
#pragma unroll
    for (int i = 0; i < 4; i++)
      weights[i] = pack(fast_exp2(fmaf(scores[2 * i], SCALE_LOG2, -shift[i % 2])),
                        fast_exp2(fmaf(scores[2 * i + 1], SCALE_LOG2, -shift[i % 2])));
    const u32 ones[2] = {0x3C003C00, 0x3C003C00};
    mma(total, weights, ones);
  }

  template <int COUNT> __device__ __forceinline__ void correct(float (&output)[COUNT]) {
    if (!__any_sync(~0u, correction[0] != 1.f || correction[1] != 1.f)) return;
#pragma unroll
    for (int i = 0; i < COUNT; i++) output[i] *= correction[i / 2 % 2];
    total[0] *= correction[0], total[2] *= correction[1];
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
attention(const __half* __restrict__ Q, const __half* __restrict__ K, const __half* __restrict__ V,
          __half* __restrict__ out) {
  extern __shared__ __align__(128) char memory[];  // the queries, then two stages of keys and values
  const u32 shared = __cvta_generic_to_shared(memory), stages = shared + QUERIES * ROW_BYTES;
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * STRIPS * 16;
  const long long first_query = 1ll * blockIdx.x * QUERIES, first_key = blockIdx.x / int(Q_dim2 / QUERIES) * K_dim2;

  const auto fetch_step = [&](int step) {
    const u32 stage = stages + step % 2 * 2 * KEYS_BYTES;
    fetch<KEYS, WIDTH>(stage, K + (first_key + step * KEYS) * WIDTH, WIDTH, step < STEPS);
    fetch<KEYS, WIDTH>(stage + KEYS_BYTES, V + (first_key + step * KEYS) * WIDTH, WIDTH, step < STEPS);
    fetch_commit();
  };
  u32 queries[STRIPS][WIDTH / 16][4];
  const auto load_queries = [&](int k) {
#pragma unroll
    for (int s = 0; s < STRIPS; s++)
      load_piece<WIDTH, A_MK>(queries[s][k], shared + warp_row * ROW_BYTES, 16 * s, 16 * k, lane);
  };
  constexpr bool KEEP_QUERIES = STRIPS * WIDTH <= 128;  // otherwise the registers run out

  fetch<QUERIES, WIDTH>(shared, Q + first_query * WIDTH, WIDTH);
  fetch_step(0);
  if (KEEP_QUERIES) {
    fetch_wait<0>();
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++) load_queries(k);
  }

  Softmax softmax[STRIPS];
  float output[STRIPS][WIDTH / 2] = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    const u32 keys = stages + step % 2 * 2 * KEYS_BYTES, values = keys + KEYS_BYTES;
    fetch_wait<0>();  // its barrier also says that every warp has left the other stage
    fetch_step(step + 1);

    float scores[STRIPS][KEYS / 2] = {};
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++) {
      if (!KEEP_QUERIES) load_queries(k);
#pragma unroll
      for (int n = 0; n < KEYS / 16; n++) {
        u32 b[4];
        load_piece<WIDTH, B_NK>(b, keys, 16 * n, 16 * k, lane);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) mma_16x16(scores[s] + 8 * n, queries[s][k], b);
      }
    }

#pragma unroll
    for (int s = 0; s < STRIPS; s++) softmax[s].follow(scores[s]);
#pragma unroll
    for (int s = 0; s < STRIPS; s++) softmax[s].correct(output[s]);

#pragma unroll
    for (int k = 0; k < KEYS / 16; k++) {
      u32 weights[STRIPS][4];
#pragma unroll
      for (int s = 0; s < STRIPS; s++) softmax[s].weigh(weights[s], scores[s] + 8 * k);
#pragma unroll
      for (int n = 0; n < WIDTH / 16; n++) {
        u32 b[4];
        load_piece<WIDTH, B_KN>(b, values, 16 * k, 16 * n, lane);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) mma_16x16(output[s] + 8 * n, weights[s], b);
      }
    }
  }

  __syncwarp();  // the warp's own queries make room for its output
#pragma unroll
  for (int s = 0; s < STRIPS; s++) {
    const float inverse[2] = {1.f / softmax[s].total[0], 1.f / softmax[s].total[2]};
    u32 pairs[WIDTH / 4];
#pragma unroll
    for (int i = 0; i < WIDTH / 4; i++)
      pairs[i] = pack(output[s][2 * i] * inverse[i % 2], output[s][2 * i + 1] * inverse[i % 2]);
    const int row = warp_row + 16 * s;
    store_rows<WIDTH>(out + (first_query + row) * WIDTH, WIDTH, pairs, memory + row * ROW_BYTES, lane);
  }
}
