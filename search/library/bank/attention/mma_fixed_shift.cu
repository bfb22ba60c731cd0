// idea: Flash attention on mma.sync with a softmax shift fixed by the first 64 keys: the loop is branch-free and
//   software-pipelined, and a block whose weights overflow is redone with an online softmax.
// category: compute
// precision: fp16
/* plan
requires = [
  "Q_dim3 == 128 or Q_dim3 == 64", "V_dim3 == Q_dim3", "K_dim3 == Q_dim3", "Q_dim2 % 128 == 0", "K_dim2 % 64 == 0",
  "V_dim2 == K_dim2", "K_dim0 == Q_dim0", "K_dim1 == Q_dim1", "V_dim0 == Q_dim0", "V_dim1 == Q_dim1",
]
tune = { SPLIT = [1, 2, 4] }
define = { AHEAD = 2 }

[[launch]]
kernel = "attention"
grid = ["Q_dim0 * Q_dim1 * Q_dim2 // 128"]
block = [128]
shared = "(128 + 4 * 64) * Q_dim3 * 2"
args = ["Q", "K", "V", "out"]
*/
// Its time depends on the data: a block is done twice if a later score passes its row's first 64 by about 12.
// mma_flash.cu has no such case.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int THREADS = 128, KEYS = 64, QUERIES = 128;
constexpr int STRIPS = 2;  // of 16 queries, in each warp
constexpr int WIDTH = Q_dim3, STEPS = K_dim2 / KEYS;
constexpr int ROW_BYTES = WIDTH * 2, KEYS_BYTES = KEYS * ROW_BYTES, STAGE_BYTES = 2 * KEYS_BYTES;
constexpr int CHUNKS = WIDTH / 8;                // of 16 bytes, in a row
constexpr int COPY_BYTES = THREADS * 16;         // moved by one cp.async of the whole block
constexpr int COPIES = KEYS_BYTES / COPY_BYTES;  // for one tile
constexpr int SLICES = WIDTH / 16;
constexpr int HALVED = SPLIT < SLICES ? int(SPLIT) : SLICES;  // slices of QK that are done half by half
constexpr int JOINT = SLICES - HALVED;                        // and those done for all 64 keys at once
constexpr int EARLY = HALVED == SLICES ? 2 : 1;               // groups of 16 keys weighed before PV starts
constexpr int QK_ITEMS = 4 * SLICES, ITEMS = 2 * QK_ITEMS;    // an item is one fragment of K or V and four mma
constexpr int HALF0_START = 4 * JOINT, HALF1_START = HALF0_START + 2 * HALVED;
constexpr int LEAD = int(AHEAD);
constexpr float SCALE_LOG2 = 1.4426950408889634 / (WIDTH == 64 ? 8 : 11.313708498984761);  // log2(e) / sqrt(WIDTH)

DEVICE u32 pack(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);  // does not saturate: an overflow becomes inf
  return reinterpret_cast<const u32&>(pair);
}
DEVICE float fast_exp2(float value) {
  float result;
  asm volatile("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// d (16 x 8) += a (16 x 16) * b (16 x 8). A lane holds columns 2 * (lane % 4) and the next of row lane / 4 in
// d[0] and d[1], and the same of the row eight below in d[2] and d[3].
DEVICE void mma(float* d, const u32* a, const u32* b) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
               " {%0, %1, %2, %3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
DEVICE void mma_16x16(float* d, const u32* a, const u32* b) {
  mma(d, a, b);
  mma(d + 4, a, b + 2);
}
// A product with ones adds up the weights as they were rounded.
DEVICE void add_weights(float* total, const u32* weights) {
  const u32 ones[2] = {0x3C003C00, 0x3C003C00};
  mma(total, weights, ones);
}

DEVICE void ldmatrix(u32* r, u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}
DEVICE void ldmatrix_transposed(u32* r, u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

// The byte offset of a 16-byte chunk in a tile. The XOR spreads the same chunk of eight rows over all the banks.
DEVICE u32 swizzled(u32 row, u32 chunk) { return row * ROW_BYTES + (chunk ^ (row % 8)) * 16; }

// 16 keys (a group) by 16 columns (a slice).
DEVICE void load_keys(u32* r, u32 tile, int group, int slice, u32 lane) {
  const u32 mine = swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
  ldmatrix(r, tile + (mine ^ (slice % 4 * 32)) + slice / 4 * 128 + group * 16 * ROW_BYTES);
}
DEVICE void load_values(u32* r, u32 tile, int group, int slice, u32 lane) {
  const u32 mine = swizzled(lane % 16, lane / 16);
  ldmatrix_transposed(r, tile + (mine ^ (slice % 4 * 32)) + slice / 4 * 128 + group * 16 * ROW_BYTES);
}
// A warp's queries lie as [slice][32 rows][32 bytes], with the two chunks swapped in rows 4 to 7 of every eight.
DEVICE void load_queries(u32 (&r)[STRIPS][4], u32 address, int slice) {
#pragma unroll
  for (int s = 0; s < STRIPS; s++) ldmatrix(r[s], address + slice * 1024 + s * 512);
}

DEVICE void copy16(u32 to, const __half* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}
// `wanted` is a predicate, since a branch would stop copies mixing with products.
DEVICE void copy16_if(u32 to, const __half* from, int wanted) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
               ::"r"(to), "l"(from), "r"(wanted) : "memory");
}
DEVICE void fetch_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
DEVICE void fetch_wait() {
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncthreads();
}

// A thread's share in copying one stage.
struct Fetch {
  u32 to;
  const __half* keys;
  const __half* values;
  int wanted;
};
DEVICE Fetch plan_fetch(u32 stages, const __half* K, const __half* V, int step) {
  u32 to = stages + (step & 1) * STAGE_BYTES + swizzled(threadIdx.x / CHUNKS, threadIdx.x % CHUNKS);
  const u32 offset = u32(step) * (KEYS * WIDTH) + threadIdx.x * 8;
  const __half* keys = K + offset;
  const __half* values = V + offset;
  asm("" : "+r"(to), "+l"(keys), "+l"(values));  // or the compiler keeps each copy's address in registers of its own
  Fetch f;
  f.to = to;
  f.keys = keys;
  f.values = values;
  f.wanted = step < STEPS;
  return f;
}
DEVICE void fetch_part(const Fetch& f, int part) {  // the keys' parts come first, then the values'
  copy16_if(f.to + part * COPY_BYTES, (part < COPIES ? f.keys : f.values) + part % COPIES * (COPY_BYTES / 2), f.wanted);
}
DEVICE void fetch_stage(u32 stages, const __half* K, const __half* V, int step) {
  const Fetch f = plan_fetch(stages, K, V, step);
#pragma unroll
  for (int part = 0; part < 2 * COPIES; part++) fetch_part(f, part);
  fetch_commit();
}

// A warp writes 16 rows. They pass through shared memory of its own, so that each lane stores 16 bytes at a time.
DEVICE void store_rows(__half* to, const u32* pairs, char* staging, u32 lane) {
#pragma unroll
  for (int i = 0; i < 2 * CHUNKS; i++)
    *reinterpret_cast<u32*>(staging + swizzled(lane / 4 + i % 2 * 8, i / 2) + lane % 4 * 4) = pairs[i];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; i += 32 / CHUNKS) {
    const u32 row = i + lane / CHUNKS, chunk = lane % CHUNKS;
    *reinterpret_cast<uint4*>(to + row * WIDTH + chunk * 8) =
        *reinterpret_cast<const uint4*>(staging + swizzled(row, chunk));
  }
}

// The plain scores of 32 keys, for the prologue and the fallback.
DEVICE void score_half(float (&scores)[STRIPS][16], u32 query_address, u32 keys, u32 lane) {
#pragma unroll
  for (int s = 0; s < STRIPS; s++) {
#pragma unroll
    for (int i = 0; i < 16; i++) scores[s][i] = 0.f;
  }
#pragma unroll
  for (int k = 0; k < SLICES; k++) {
    u32 a[STRIPS][4];
    load_queries(a, query_address, k);
#pragma unroll
    for (int n = 0; n < 2; n++) {
      u32 b[4];
      load_keys(b, keys, n, k, lane);
#pragma unroll
      for (int s = 0; s < STRIPS; s++) mma_16x16(scores[s] + 8 * n, a[s], b);
    }
  }
}
// fmaxf drops a NaN score, but its weight will keep it.
DEVICE float row_max(const float (&scores)[16], int row, float top) {
#pragma unroll
  for (int i = 0; i < 4; i++) top = fmaxf(top, fmaxf(scores[4 * i + 2 * row], scores[4 * i + 2 * row + 1]));
  top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
  return fmaxf(top, __shfl_xor_sync(~0u, top, 2));
}

struct Sums {
  float output[STRIPS][WIDTH / 2];
  float total[STRIPS][4];  // the sums of weights, laid out as an mma result
};
DEVICE void clear(Sums& sums) {
#pragma unroll
  for (int s = 0; s < STRIPS; s++) {
#pragma unroll
    for (int i = 0; i < WIDTH / 2; i++) sums.output[s][i] = 0.f;
#pragma unroll
    for (int i = 0; i < 4; i++) sums.total[s][i] = 0.f;
  }
}

// The fast loop's state. Every index is a constant, so only the live parts take registers.
struct Pipeline {
  float bias[STRIPS][2];  // minus the shift
  float scores[STRIPS][KEYS / 2];
  u32 weights[KEYS / 16][STRIPS][4];
  u32 a[2][STRIPS][4];  // query fragments, by the slice's parity
  u32 b[4][4];          // a ring of key and value fragments
  u32 query_address, stage, next_stage, lane;
};

// The order of QK: the joint slices, then half 0 forwards, then half 1 backwards.
template <int I> struct Order {
  static constexpr int slice = I < HALF0_START   ? I / 4
                               : I < HALF1_START ? JOINT + (I - HALF0_START) / 2
                                                 : SLICES - 1 - (I - HALF1_START) / 2;
  static constexpr int group = I < HALF0_START ? I % 4 : I < HALF1_START ? I % 2 : 2 + I % 2;
};

// Loads item I's fragment. Items from ITEMS on are the next step's; after the last step they are never used.
template <int I> DEVICE void load_item(Pipeline& p) {
  if constexpr (I < QK_ITEMS) {
    constexpr int group = Order<I>::group, slice = Order<I>::slice;
    load_keys(p.b[I % 4], p.stage, group, slice, p.lane);
  } else if constexpr (I < ITEMS) {
    load_values(p.b[I % 4], p.stage + KEYS_BYTES, (I - QK_ITEMS) / SLICES, (I - QK_ITEMS) % SLICES, p.lane);
  } else {
    constexpr int group = Order<I - ITEMS>::group, slice = Order<I - ITEMS>::slice;
    load_keys(p.b[I % 4], p.next_stage, group, slice, p.lane);
  }
}

// Turns pairs of scores into pairs of weights. A group of 16 keys has eight pairs in each lane.
template <int FROM, int TO> DEVICE void weigh(Pipeline& p) {
  if constexpr (FROM < TO) {
    constexpr int group = FROM / 8, s = FROM / 4 % 2, i = FROM % 4;
    const float low = fast_exp2(fmaf(p.scores[s][8 * group + 2 * i], SCALE_LOG2, p.bias[s][i % 2]));
    const float high = fast_exp2(fmaf(p.scores[s][8 * group + 2 * i + 1], SCALE_LOG2, p.bias[s][i % 2]));
    p.weights[group][s][i] = pack(low, high);
    weigh<FROM + 1, TO>(p);
  }
}

template <int I> DEVICE void run_item(Pipeline& p, Sums& sums, const Fetch& f) {
  if constexpr (I + LEAD == ITEMS) {
    // This stage has been read in full, so one barrier both frees it and publishes the next.
    load_queries(p.a[0], p.query_address, 0);
    fetch_wait();
  }
  load_item<I + LEAD>(p);

  if constexpr (I < QK_ITEMS) {
    constexpr int k = Order<I>::slice, n = Order<I>::group;
    if constexpr (n == 0 && k + 1 < SLICES) load_queries(p.a[(k + 1) % 2], p.query_address, k + 1);
    // Going backwards, the last two slices are still in registers.
    if constexpr (I >= HALF1_START && n == 2 && k + 1 < SLICES && k > JOINT)
      load_queries(p.a[(k + 1) % 2], p.query_address, k - 1);
    if constexpr (I >= HALF1_START) {
      constexpr int j = I - HALF1_START;
      weigh<j * 4 * EARLY / HALVED, (j + 1) * 4 * EARLY / HALVED>(p);
    }
#pragma unroll
    for (int s = 0; s < STRIPS; s++) mma_16x16(p.scores[s] + 8 * n, p.a[k % 2][s], p.b[I % 4]);

    static_assert(QK_ITEMS == 4 * COPIES, "two copies in every four items fill a stage");
    if constexpr (I % 4 == 1) {
      fetch_part(f, I / 4 * 2);
      fetch_part(f, I / 4 * 2 + 1);
      if constexpr (I / 4 == COPIES - 1) fetch_commit();
    }
  } else {
    constexpr int group = (I - QK_ITEMS) / SLICES, n = (I - QK_ITEMS) % SLICES;
    if constexpr (group + EARLY < KEYS / 16) {
      constexpr int first = 8 * (group + EARLY);
      weigh<first + n * 8 / SLICES, first + (n + 1) * 8 / SLICES>(p);
    }
#pragma unroll
    for (int s = 0; s < STRIPS; s++) mma_16x16(sums.output[s] + 8 * n, p.weights[group][s], p.b[I % 4]);
    if constexpr (n == SLICES - 1) {
#pragma unroll
      for (int s = 0; s < STRIPS; s++) add_weights(sums.total[s], p.weights[group][s]);
    }
  }
}
template <int FROM, int COUNT> DEVICE void run_items(Pipeline& p, Sums& sums, const Fetch& f) {
  if constexpr (COUNT == 1) {
    run_item<FROM>(p, sums, f);
  } else {
    run_items<FROM, COUNT / 2>(p, sums, f);
    run_items<FROM + COUNT / 2, COUNT - COUNT / 2>(p, sums, f);
  }
}

// The exact fallback: an online softmax. No warp may be using the stages when it starts.
DEVICE void online_attention(Sums& sums, u32 query_address, u32 stages, const __half* K, const __half* V, u32 lane) {
  fetch_stage(stages, K, V, 0);
  clear(sums);
  float top[STRIPS][2] = {{-1e30f, -1e30f}, {-1e30f, -1e30f}};  // finite, so that -inf scores give 0
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    fetch_wait();  // its barrier also says that every warp has left the other stage
    fetch_stage(stages, K, V, step + 1);
#pragma unroll 1
    for (int part = 0; part < 2; part++) {
      const u32 keys = stages + (step & 1) * STAGE_BYTES + part * 32 * ROW_BYTES;
      float scores[STRIPS][16];
      score_half(scores, query_address, keys, lane);

#pragma unroll
      for (int s = 0; s < STRIPS; s++) {
        float correction[2];
#pragma unroll
        for (int row = 0; row < 2; row++) {
          const float moved = row_max(scores[s], row, top[s][row]);
          correction[row] = fast_exp2((top[s][row] - moved) * SCALE_LOG2);
          top[s][row] = moved;
        }
        if (__any_sync(~0u, correction[0] != 1.f || correction[1] != 1.f)) {
#pragma unroll
          for (int i = 0; i < WIDTH / 2; i++) sums.output[s][i] *= correction[i / 2 % 2];
#pragma unroll
          for (int i = 0; i < 4; i++) sums.total[s][i] *= correction[i / 2];
        }
      }

#pragma unroll
      for (int group = 0; group < 2; group++) {
        u32 weights[STRIPS][4];
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
#pragma unroll
          for (int i = 0; i < 4; i++) {
            const float low = fast_exp2((scores[s][8 * group + 2 * i] - top[s][i % 2]) * SCALE_LOG2);
            const float high = fast_exp2((scores[s][8 * group + 2 * i + 1] - top[s][i % 2]) * SCALE_LOG2);
            weights[s][i] = pack(low, high);
          }
          add_weights(sums.total[s], weights[s]);
        }
#pragma unroll
        for (int n = 0; n < SLICES; n++) {
          u32 b[4];
          load_values(b, keys + KEYS_BYTES, group, n, lane);
#pragma unroll
          for (int s = 0; s < STRIPS; s++) mma_16x16(sums.output[s] + 8 * n, weights[s], b);
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
attention(const __half* __restrict__ Q, const __half* __restrict__ K, const __half* __restrict__ V,
          __half* __restrict__ out) {
  extern __shared__ __align__(128) char memory[];  // the queries, then two stages of keys and values
  const u32 shared = u32(__cvta_generic_to_shared(memory)), stages = shared + QUERIES * ROW_BYTES;
  const u32 lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * (STRIPS * 16);
  const long long first_query = 1ll * blockIdx.x * QUERIES;
  const long long first_key = (blockIdx.x / u32(Q_dim2 / QUERIES)) * K_dim2;
  const __half* head_keys = K + first_key * WIDTH;
  const __half* head_values = V + first_key * WIDTH;

  {  // Each warp copies its own queries.
    const u32 to = shared + warp_row * ROW_BYTES + lane / 2 * 32 + ((lane % 2) ^ (lane / 8 % 2)) * 16;
    const __half* from = Q + (first_query + warp_row + lane / 2) * WIDTH + lane % 2 * 8;
#pragma unroll
    for (int s = 0; s < STRIPS; s++) {
#pragma unroll
      for (int k = 0; k < SLICES; k++) copy16(to + k * 1024 + s * 512, from + s * 16 * WIDTH + k * 16);
    }
  }
  fetch_stage(stages, head_keys, head_values, 0);
  const u32 query_address = shared + warp_row * ROW_BYTES + lane % 16 * 32 + ((lane / 16) ^ (lane / 4 % 2)) * 16;
  fetch_wait();

  Pipeline p;
  p.query_address = query_address;
  p.lane = lane;
  {  // A row's shift is its largest scaled score among the first 64 keys, plus 2.
    float top[STRIPS][2] = {{-1e30f, -1e30f}, {-1e30f, -1e30f}};
#pragma unroll
    for (int part = 0; part < 2; part++) {
      float scores[STRIPS][16];
      score_half(scores, query_address, stages + part * 32 * ROW_BYTES, lane);
#pragma unroll
      for (int s = 0; s < STRIPS; s++) {
#pragma unroll
        for (int row = 0; row < 2; row++) top[s][row] = row_max(scores[s], row, top[s][row]);
      }
    }
#pragma unroll
    for (int s = 0; s < STRIPS; s++) {
#pragma unroll
      for (int row = 0; row < 2; row++) p.bias[s][row] = fmaf(top[s][row], -SCALE_LOG2, -2.f);
    }
  }

  Sums sums;
  clear(sums);
  p.stage = stages;
  load_queries(p.a[0], query_address, 0);
  load_item<0>(p);
  if (LEAD > 1) load_item<1>(p);

#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
    p.stage = stages + (step & 1) * STAGE_BYTES;
    p.next_stage = stages + ((step + 1) & 1) * STAGE_BYTES;
    const Fetch f = plan_fetch(stages, head_keys, head_values, step + 1);
#pragma unroll
    for (int s = 0; s < STRIPS; s++) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; i++) p.scores[s][i] = 0.f;
    }
    run_items<0, ITEMS>(p, sums, f);
  }

  // The last step has drained the copies. An overflow or a NaN among the weights shows in the totals.
  bool failed = false;
#pragma unroll
  for (int s = 0; s < STRIPS; s++) {
#pragma unroll
    for (int row = 0; row < 2; row++) {
      const float total = sums.total[s][2 * row];
      failed |= !(total >= 0.0625f && total < 1e30f);
    }
  }
  if (__syncthreads_or(failed)) online_attention(sums, query_address, stages, head_keys, head_values, lane);

  __syncwarp();  // the warp's own queries make room for its output
#pragma unroll
  for (int s = 0; s < STRIPS; s++) {
    const float inverse[2] = {1.f / sums.total[s][0], 1.f / sums.total[s][2]};
    u32 pairs[WIDTH / 4];
#pragma unroll
    for (int i = 0; i < WIDTH / 4; i++)
      pairs[i] = pack(sums.output[s][2 * i] * inverse[i % 2], sums.output[s][2 * i + 1] * inverse[i % 2]);
    const u32 row = warp_row + 16 * s;
    store_rows(out + (first_query + row) * WIDTH, pairs, memory + row * ROW_BYTES, lane);
  }
}
