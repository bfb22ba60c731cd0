// idea: Both layers and the LayerNorm in one pass: the hidden values go from one wgmma to the next in registers and
//   never reach memory. The weights do not fit in shared memory, so TMA streams them from L2 through a ring.
// category: memory
// precision: fp16
/* plan
arch = ["sm_90a"]
requires = ["fc1_weight_dim1 == 128", "fc2_weight_dim0 == 128", "fc1_weight_dim0 % 128 == 0", "fc1_weight_dim0 <= 8192"]
tune = { CLUSTER = [1, 2], TAKE_TURNS = [1, 0] }

[define]
JOBS = "cdiv(x_numel // 128, 128 * CLUSTER)"
SLOTS = "(232448 - 67200 - 2 * fc1_weight_dim0) // 32768"

[tensor_map]
x_map = { buffer = "x", dims = [128, "x_numel // 128"], box = [64, 128], swizzle = 128 }
fc1_map = { buffer = "fc1_weight", dims = [128, "fc1_weight_dim0"], box = [64, "128 // CLUSTER"], swizzle = 128 }
fc2_map = { buffer = "fc2_weight", dims = ["fc1_weight_dim0", 128], box = [64, "128 // CLUSTER"], swizzle = 128 }
out_map = { buffer = "out", dims = [128, "x_numel // 128"], box = [64, 16], swizzle = 128 }

[[launch]]
kernel = "fused_mlp"
grid = ["CLUSTER * cdiv(JOBS, cdiv(JOBS, SM_COUNT // CLUSTER))"]  # the fewest clusters that finish as early
block = [384]
shared = "32768 * SLOTS + 67200 + 2 * fc1_weight_dim0"
args = ["x_map", "fc1_map", "fc2_map", "out_map", "fc1_bias", "fc2_bias", "ln_weight", "ln_bias"]
*/
// Limited by the tensor cores, and by the start and end of so short a kernel. TMA pads and clips the last rows.
#include <cuda.h>
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;
using u64 = unsigned long long;

constexpr int TILE = 128, MATH_WARPS = 8, HIDDEN = fc1_weight_dim0;
constexpr int ROW_TILES = JOBS * CLUSTER, CHUNKS = HIDDEN / TILE;
constexpr float EPSILON = 1e-5f;

// Shared memory: the ring of weight tiles (two panels of 64 columns each), x, the staging boxes, barriers, Vectors.
constexpr int PANEL_BYTES = TILE * 128, TILE_BYTES = 2 * PANEL_BYTES, BOX_BYTES = 16 * 128;
constexpr int ROWS = SLOTS * TILE_BYTES, BOXES = ROWS + TILE_BYTES;
constexpr int FULL = BOXES + MATH_WARPS * 2 * BOX_BYTES, EMPTY = FULL + 8 * SLOTS;
constexpr int ROWS_FULL = EMPTY + 8 * SLOTS, ROWS_EMPTY = ROWS_FULL + 8, VECTORS = FULL + 128;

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

DEVICE void feed(u32 shared, const CUtensorMap& x_map, const CUtensorMap& fc1_map, const CUtensorMap& fc2_map) {
  Cursor at;
  const int share = blockIdx.x % CLUSTER * (TILE / CLUSTER);  // the first row that this block fetches for all
  const auto send = [&](const CUtensorMap& map, int column, int row) {
    const u32 to = shared + at.slot * TILE_BYTES + share * 128, full = shared + FULL + 8 * at.slot;
    barrier_wait(shared + EMPTY + 8 * at.slot, at.phase ^ 1);  // passes at once on the first lap
    barrier_expect(full, TILE_BYTES);
    tma_multicast(to, map, column, row + share, full);
    tma_multicast(to + PANEL_BYTES, map, column + 64, row + share, full);
    at.advance();
  };
  for (int tile = blockIdx.x, phase = 0; tile < ROW_TILES; tile += gridDim.x, phase ^= 1) {
    barrier_wait(shared + ROWS_EMPTY, phase ^ 1);
    barrier_expect(shared + ROWS_FULL, TILE_BYTES);
    tma_load(shared + ROWS, x_map, 0, tile * TILE, shared + ROWS_FULL);
    tma_load(shared + ROWS + PANEL_BYTES, x_map, 64, tile * TILE, shared + ROWS_FULL);
#pragma unroll 1
    for (int unit = 0; unit < HIDDEN; unit += TILE) {
      send(fc1_map, 0, unit);
      send(fc2_map, unit, 0);
    }
  }
  // A block must outlive the signals that the rest of its cluster sends it.
  for (int i = 0; i < SLOTS; i++, at.advance()) barrier_wait(shared + EMPTY + 8 * at.slot, at.phase ^ 1);
}

DEVICE void compute(u32 shared, const Vectors& vectors, const CUtensorMap& out_map, int warp, int lane) {
  const int group = warp / 4;
  Cursor next, oldest;
  u32 rows[32], active[32], rows_phase = 0;
  float hidden[64], output[64];

  const auto take_rows = [&] {
    barrier_wait(shared + ROWS_FULL, rows_phase);
    rows_phase ^= 1;
    load_rows(rows, shared + ROWS + warp * 16 * 128, lane);
  };
  const auto start_product = [&](float (&sums)[64], const u32 (&a)[32], bool accumulate) {
    const u64 b = descriptor(shared + next.slot * TILE_BYTES);
    barrier_wait(shared + FULL + 8 * next.slot, next.phase);
    next.advance();
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 8; k++)
      wgmma<false>(sums, a + 4 * k, b + (k / 4 * PANEL_BYTES + k % 4 * 32) / 16, accumulate || k > 0);
    wgmma_commit();
  };
  const auto release_slot = [&] {  // every block of the cluster writes into this slot, so each must be told
    if (lane < CLUSTER) barrier_arrive(shared + EMPTY + 8 * oldest.slot, lane);
    oldest.advance();
  };
  const auto activate_chunk = [&](int chunk) {  // a result's layout is also that of the next product's first operand
#pragma unroll
    for (int i = 0; i < 32; i++)
      active[i] = activate(hidden[2 * i], hidden[2 * i + 1], vectors.fc1_bias[chunk * 64 + i / 2 * 4 + lane % 4]);
  };
  // One turn: this chunk's second layer, and the first layer of the next chunk, which may be the next tile's.
  const auto take_turn = [&](int chunk, bool more) {
    await_turn(group);
    start_product(output, active, chunk > 0);
    if (more) start_product(hidden, rows, false);
    pass_turn(group);
    if (more) wgmma_wait<1>(), release_slot();
    wgmma_wait<0>();
    pin(output), pin(hidden);
    release_slot();
  };

  if (group == 1) pass_turn(group);
  take_rows();
  start_product(hidden, rows, false);
  wgmma_wait<0>();
  pin(hidden);
  release_slot();
  for (int tile = blockIdx.x; tile < ROW_TILES; tile += gridDim.x) {
    barrier_arrive(shared + ROWS_EMPTY, blockIdx.x % CLUSTER);
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS - 1; chunk++) {
      activate_chunk(chunk);
      take_turn(chunk, true);
    }
    activate_chunk(CHUNKS - 1);
    if (tile + gridDim.x < ROW_TILES) take_rows(), take_turn(CHUNKS - 1, true);
    else take_turn(CHUNKS - 1, false);

    u32 pairs[32];
    layer_norm(pairs, output, vectors, lane);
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
fused_mlp(const __grid_constant__ CUtensorMap x_map, const __grid_constant__ CUtensorMap fc1_map,
          const __grid_constant__ CUtensorMap fc2_map, const __grid_constant__ CUtensorMap out_map,
          const __half2* fc1_bias, const __half2* fc2_bias, const __half2* ln_weight, const __half2* ln_bias) {
  extern __shared__ __align__(1024) char memory[];
  const u32 shared = __cvta_generic_to_shared(memory);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle lets the compiler use uniform registers
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; slot++) {
      barrier_init(shared + FULL + 8 * slot, 1);
      barrier_init(shared + EMPTY + 8 * slot, MATH_WARPS * CLUSTER);
    }
    barrier_init(shared + ROWS_FULL, 1);
    barrier_init(shared + ROWS_EMPTY, MATH_WARPS * 32);
  }
  if (threadIdx.x == 32) tma_prefetch(x_map), tma_prefetch(fc1_map), tma_prefetch(fc2_map), tma_prefetch(out_map);
  publish_barriers();
  if (warp >= MATH_WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 32 * MATH_WARPS) feed(shared, x_map, fc1_map, fc2_map);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Vectors& vectors = *reinterpret_cast<Vectors*>(memory + VECTORS);
    vectors.load(threadIdx.x, 32 * MATH_WARPS, fc1_bias, fc2_bias, ln_weight, ln_bias);
    asm volatile("bar.sync 3, 256;" ::: "memory");
    compute(shared, vectors, out_map, warp, threadIdx.x % 32);
  }
}
