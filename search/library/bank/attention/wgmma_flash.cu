// idea: Flash attention on wgmma, with Q in registers and K and V multicast to a pair of blocks by TMA. Two warpgroups
//   take turns, and each starts the next scores before its softmax, so the exponentials hide behind products.
// category: asynchrony
// precision: fp16
/* plan
arch = ["sm_90a"]
requires = ["Q_dim3 == 128", "V_dim3 == 128", "Q_dim2 % (128 * CLUSTER) == 0", "K_dim2 % 128 == 0",
            "K_dim0 == Q_dim0", "K_dim1 == Q_dim1"]
tune = { CLUSTER = [2, 1], TAKE_TURNS = [1, 0] }

[tensor_map]
q_map = { buffer = "Q", dims = [128, "Q_numel // 128"], box = [64, 128], swizzle = 128 }
k_map = { buffer = "K", dims = [128, "K_numel // 128"], box = [64, 128], swizzle = 128 }
v_map = { buffer = "V", dims = [128, "V_numel // 128"], box = [64, 128], swizzle = 128 }
out_map = { buffer = "out", dims = [128, "Q_numel // 128"], box = [64, 16], swizzle = 128 }

[[launch]]
kernel = "attention"
grid = ["min(SM_COUNT // CLUSTER * CLUSTER, Q_numel // (128 * 128))"]
block = [384]
shared = 229472
args = ["q_map", "k_map", "v_map", "out_map"]
*/
// Limited by the tensor cores. Scaling and shifting a score is one FMA, which holds while scaled scores stay below
// about 10^8; any_size.cu has no such limit.
#include <cuda.h>
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;
using u64 = unsigned long long;

constexpr int TILE = 128, SLOTS = 5, MATH_WARPS = 8;  // a tile is 128 queries, keys or values, 128 wide
constexpr int QUERY_TILES = Q_numel / (TILE * 128), TILES_PER_HEAD = Q_dim2 / TILE, KEY_TILES = K_dim2 / TILE;
constexpr float SCALE_LOG2 = 1.4426950408889634 / 11.313708498984761;  // log2(e) / sqrt(128)

// Shared memory: the ring of K and V tiles (two panels of 64 columns each), Q, the staging boxes, the barriers.
constexpr int PANEL_BYTES = TILE * 128, TILE_BYTES = 2 * PANEL_BYTES, BOX_BYTES = 16 * 128;
constexpr int QUERIES = SLOTS * TILE_BYTES, BOXES = QUERIES + TILE_BYTES;
constexpr int FULL = BOXES + MATH_WARPS * 2 * BOX_BYTES, EMPTY = FULL + 8 * SLOTS;
constexpr int QUERIES_FULL = EMPTY + 8 * SLOTS, QUERIES_EMPTY = QUERIES_FULL + 8;

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE void barrier_arrive(u32 barrier, u32 block_in_cluster) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
               "  mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier), "r"(block_in_cluster) : "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 phase) {
  u32 done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(phase) : "memory");
  } while (!done);
}
// Shows new barriers to the whole cluster. Relaxed, because the default would also wait on a fence for global memory.
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

DEVICE void tma_prefetch(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }
DEVICE void tma_load(u32 to, const CUtensorMap& map, int column, int row, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
}
// One read of L2 lands at the same address, and signals the same barrier, in every block of the cluster.
DEVICE void tma_multicast(u32 to, const CUtensorMap& map, int column, int row, u32 barrier) {
  if (CLUSTER == 1) return tma_load(to, map, column, row, barrier);
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"((unsigned short)((1 << CLUSTER) - 1))
               : "memory");
}
DEVICE void tma_store(const CUtensorMap& map, int column, int row, u32 from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
}
template <int PENDING> DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// A place in the ring of slots. The phase flips on each lap, which tells this lap's signal from the last one's.
struct Cursor {
  u32 slot = 0, phase = 0;
  __device__ void advance() {
    if (++slot == SLOTS) slot = 0, phase ^= 1;
  }
};

DEVICE u32 pack(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const u32&>(pair);
}
// This lane's address for an ldmatrix or stmatrix of 16 x 16 piece `piece`, in 128-byte rows swizzled as TMA does.
DEVICE u32 piece_offset(int piece, int lane) { return lane % 16 * 128 + ((2 * piece + lane / 16) ^ lane % 8) * 16; }

// A warp sends 16 rows x 64 columns through its own staging box, so it waits for no other warp.
DEVICE void store_box(const CUtensorMap& map, int column, int row, const u32* pairs, u32 box, int lane) {
  if (lane == 0) tma_store_wait<1>();  // two boxes alternate: the store before last has left this one
  __syncwarp();
#pragma unroll
  for (int piece = 0; piece < 4; piece++) {
    const u32* p = pairs + 4 * piece;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(box + piece_offset(piece, lane)), "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]) : "memory");
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
  if (lane == 0) tma_store(map, column, row, box);
}

// A wgmma operand with the 128-byte swizzle: groups of 8 rows lie 1024 bytes apart. `panel_bytes` leads from one
// 64-column panel to the next, and counts only for a transposed operand.
DEVICE u64 descriptor(u32 address, u32 panel_bytes = 16) {
  return 1ull << 62 | u64(1024 / 16) << 32 | panel_bytes / 16 << 16 | (address & 0x3FFFF) / 16;
}
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// The compiler does not know that wgmma is asynchronous; this keeps uses of its sums on their side of a wait.
template <int COUNT> DEVICE void pin(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}
#define SUMS4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS16(i) SUMS4(i), SUMS4(i + 4), SUMS4(i + 8), SUMS4(i + 12)
#define SUMS64(i) SUMS16(i), SUMS16(i + 16), SUMS16(i + 32), SUMS16(i + 48)

// d (64 x 128) = a (64 x 16, in registers) * b, plus d if `accumulate`.
template <bool TRANSPOSED> DEVICE void wgmma(float (&d)[64], const u32* a, u64 b, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %69, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
               "}, {%64, %65, %66, %67}, %68, p, 1, 1, %70; }"
               : SUMS64(0)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)), "n"(int(TRANSPOSED)));
}

// A warp's 16 rows of a 128-column tile, in the layout that wgmma wants for its first operand.
DEVICE void load_rows(u32 (&rows)[32], u32 address, int lane) {
#pragma unroll
  for (int piece = 0; piece < 8; piece++) {
    u32* p = rows + 4 * piece;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(p[0]), "=r"(p[1]), "=r"(p[2]), "=r"(p[3])
                 : "r"(address + piece / 4 * PANEL_BYTES + piece_offset(piece % 4, lane)) : "memory");
  }
}

// The two warpgroups take the tensor cores in turn, so that one's arithmetic hides behind the other's products.
DEVICE void await_turn(int group) {
  if (TAKE_TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}
DEVICE void pass_turn(int group) {
  if (TAKE_TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
}

// Four neighbouring lanes share a row of a tensor-core result.
DEVICE float row_total(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

DEVICE float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// The running softmax of the two rows, eight apart, in which a lane holds scores.
struct Softmax {
  float shift[2] = {-1e30f, -1e30f};  // near the largest scaled score so far; finite, so that -inf scores give 0
  float total[2] = {0.f, 0.f};        // this lane's share of the sum of weights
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
      total[row] *= correction[row];
    }
  }

  template <int COUNT> __device__ __forceinline__ void weigh(float (&scores)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) scores[i] = fast_exp2(fmaf(scores[i], SCALE_LOG2, -shift[i / 2 % 2]));
  }

  // Adds the weights up as they were rounded, so that a row ruled by one key gives exactly that key's value. Fours
  // are summed in fp16, two to an instruction, and the rest in fp32.
  __device__ __forceinline__ void tally(const u32 (&weights)[32]) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const __half2* pairs = reinterpret_cast<const __half2*>(weights) + i / 2 * 8 + i % 2;
      const float2 sum = __half22float2((pairs[0] + pairs[2]) + (pairs[4] + pairs[6]));
      total[i % 2] += sum.x + sum.y;
    }
  }

  template <int COUNT> __device__ __forceinline__ void correct(float (&output)[COUNT]) const {
    if (!__any_sync(~0u, correction[0] != 1.f || correction[1] != 1.f)) return;
#pragma unroll
    for (int i = 0; i < COUNT; i++) output[i] *= correction[i / 2 % 2];
  }
};

DEVICE void feed(u32 shared, const CUtensorMap& q_map, const CUtensorMap& k_map, const CUtensorMap& v_map) {
  Cursor at;
  const auto send = [&](const CUtensorMap& map, int row) {
    const u32 full = shared + FULL + 8 * at.slot;
    barrier_wait(shared + EMPTY + 8 * at.slot, at.phase ^ 1);  // passes at once on the first lap
    barrier_expect(full, TILE_BYTES);
#pragma unroll
    for (int i = 0; i < 2; i += CLUSTER) {
      const int panel = i + blockIdx.x % CLUSTER;
      tma_multicast(shared + at.slot * TILE_BYTES + panel * PANEL_BYTES, map, 64 * panel, row, full);
    }
    at.advance();
  };
  int values_row = -1;  // tiles go in the order of use, in which V runs one behind K
  for (int tile = blockIdx.x, phase = 0; tile < QUERY_TILES; tile += gridDim.x, phase ^= 1) {
    barrier_wait(shared + QUERIES_EMPTY, phase ^ 1);
    barrier_expect(shared + QUERIES_FULL, TILE_BYTES);
    tma_load(shared + QUERIES, q_map, 0, tile * TILE, shared + QUERIES_FULL);
    tma_load(shared + QUERIES + PANEL_BYTES, q_map, 64, tile * TILE, shared + QUERIES_FULL);
    const int first_key = tile / TILES_PER_HEAD * K_dim2;
#pragma unroll 1
    for (int row = first_key; row < first_key + KEY_TILES * TILE; row += TILE) {
      send(k_map, row);
      if (values_row >= 0) send(v_map, values_row);
      values_row = row;
    }
  }
  send(v_map, values_row);
  // A block must outlive the signals that the rest of its cluster sends it.
  for (int i = 0; i < SLOTS; i++, at.advance()) barrier_wait(shared + EMPTY + 8 * at.slot, at.phase ^ 1);
}

DEVICE void attend(u32 shared, const CUtensorMap& out_map, int warp, int lane) {
  const int group = warp / 4;
  Cursor next, oldest;
  Softmax softmax;
  u32 queries[32], weights[32], queries_phase = 0;
  float scores[64], output[64];

  const auto take_slot = [&] {
    const u32 address = shared + next.slot * TILE_BYTES;
    barrier_wait(shared + FULL + 8 * next.slot, next.phase);
    next.advance();
    return address;
  };
  const auto release_slot = [&] {  // every block of the cluster writes into this slot, so each must be told
    if (lane < CLUSTER) barrier_arrive(shared + EMPTY + 8 * oldest.slot, lane);
    oldest.advance();
  };
  const auto start_scores = [&](u32 keys) {
    const u64 b = descriptor(keys);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 8; k++) wgmma<false>(scores, queries + 4 * k, b + (k / 4 * PANEL_BYTES + k % 4 * 32) / 16, k);
    wgmma_commit();
  };
  const auto start_output = [&](u32 values, bool accumulate) {
    const u64 b = descriptor(values, PANEL_BYTES);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 8; k++) wgmma<true>(output, weights + 4 * k, b + k * 128, accumulate || k > 0);
    wgmma_commit();
  };
  const auto round_weights = [&] {  // a result's layout is also that of the next product's first operand
#pragma unroll
    for (int i = 0; i < 32; i++) weights[i] = pack(scores[2 * i], scores[2 * i + 1]);
    softmax.tally(weights);
  };
  const auto take_queries = [&] {
    barrier_wait(shared + QUERIES_FULL, queries_phase);
    queries_phase ^= 1;
    load_rows(queries, shared + QUERIES + warp * 16 * 128, lane);
    softmax = Softmax();
  };
  const auto weigh_scores = [&] {
    pin(scores);
    release_slot();
    softmax.follow(scores);
    softmax.weigh(scores);
  };
  const auto finish_output = [&] {
    wgmma_wait<0>();
    pin(output);
    release_slot();
  };
  // One turn: the next scores, which may be the next tile's, and the output for the weights before them.
  const auto take_turn = [&](bool accumulate) {
    const u32 keys = take_slot();
    await_turn(group);
    start_scores(keys);
    start_output(take_slot(), accumulate);
    pass_turn(group);
    wgmma_wait<1>();
    weigh_scores();
    pin(scores);
    finish_output();
  };

  if (group == 1) pass_turn(group);
  take_queries();
  start_scores(take_slot());
  wgmma_wait<0>();
  weigh_scores();
  for (int tile = blockIdx.x; tile < QUERY_TILES; tile += gridDim.x) {
    barrier_arrive(shared + QUERIES_EMPTY, blockIdx.x % CLUSTER);
    round_weights();
#pragma unroll 1
    for (int step = 1; step < KEY_TILES; step++) {
      take_turn(step > 1);
      softmax.correct(output);
      round_weights();
    }
    const float inverse[2] = {__fdividef(1.f, row_total(softmax.total[0])),
                              __fdividef(1.f, row_total(softmax.total[1]))};
    if (tile + gridDim.x < QUERY_TILES) take_queries(), take_turn(KEY_TILES > 1);
    else start_output(take_slot(), KEY_TILES > 1), finish_output();

    u32 pairs[32];
#pragma unroll
    for (int i = 0; i < 32; i++) pairs[i] = pack(output[2 * i] * inverse[i % 2], output[2 * i + 1] * inverse[i % 2]);
#pragma unroll
    for (int panel = 0; panel < 2; panel++) {
      const u32 box = shared + BOXES + (2 * warp + panel) * BOX_BYTES;
      store_box(out_map, 64 * panel, tile * TILE + 16 * warp, pairs + 16 * panel, box, lane);
    }
  }
  if (group == 0) await_turn(group);  // takes the last turn passed, leaving no barrier half met
  if (lane == 0) tma_store_wait<0>();
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
attention(const __grid_constant__ CUtensorMap q_map, const __grid_constant__ CUtensorMap k_map,
          const __grid_constant__ CUtensorMap v_map, const __grid_constant__ CUtensorMap out_map) {
  extern __shared__ __align__(1024) char memory[];
  const u32 shared = __cvta_generic_to_shared(memory);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle lets the compiler use uniform registers
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; slot++) {
      barrier_init(shared + FULL + 8 * slot, 1);
      barrier_init(shared + EMPTY + 8 * slot, MATH_WARPS * CLUSTER);
    }
    barrier_init(shared + QUERIES_FULL, 1);
    barrier_init(shared + QUERIES_EMPTY, MATH_WARPS * 32);
  }
  if (threadIdx.x == 32) tma_prefetch(q_map), tma_prefetch(k_map), tma_prefetch(v_map), tma_prefetch(out_map);
  publish_barriers();
  if (warp >= MATH_WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 32 * MATH_WARPS) feed(shared, q_map, k_map, v_map);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    attend(shared, out_map, warp, threadIdx.x % 32);
  }
}
