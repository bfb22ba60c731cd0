// idea: Persistent blocks multiply 128 x 256 tiles with wgmma while one thread feeds them by TMA. A pair of blocks
//   shares each load of B, and a finished tile is stored while the next one is already being multiplied.
// category: asynchrony
// precision: fp16
/* plan
arch = ["sm_90a"]
requires = ["A_dim1 % 8 == 0", "B_dim1 % 8 == 0", "A_dim1 >= 256", "A_numel == A_dim0 * A_dim1"]
tune = { CLUSTER = [2, 1], BAND = [8, 4, 16] }

[tensor_map]
a_map = { buffer = "A", dims = ["A_dim1", "A_dim0"], box = [64, 128], swizzle = 128 }
b_map = { buffer = "B", dims = ["B_dim1", "B_dim0"], box = [64, 64], swizzle = 128 }
out_map = { buffer = "out", dims = ["B_dim1", "A_dim0"], box = [64, 16], swizzle = 128 }

[[launch]]
kernel = "matmul"
grid = ["CLUSTER * min(SM_COUNT // CLUSTER, cdiv(A_dim0, 128 * CLUSTER) * cdiv(B_dim1, 256))"]
block = [384]
shared = 229440
args = ["a_map", "b_map", "out_map"]
*/
// Limited by the tensor cores. TMA reads zeros past the edges and clips its stores, so ragged tiles need no code.
#include <cuda.h>
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;
using u64 = unsigned long long;

constexpr int TILE_M = 128, TILE_N = 256, TILE_K = 64, SLOTS = 4, MATH_WARPS = 8;
constexpr int K_STEPS = (A_dim1 + TILE_K - 1) / TILE_K;
// A cluster's job is CLUSTER tiles, one above the other.
constexpr int JOBS_M = (A_dim0 + CLUSTER * TILE_M - 1) / (CLUSTER * TILE_M), JOBS_N = (B_dim1 + TILE_N - 1) / TILE_N;
constexpr int JOBS = JOBS_M * JOBS_N;

// Shared memory: the ring (a tile of A, then B as four panels of 64 columns), the staging boxes, the barriers.
constexpr int A_BYTES = TILE_M * TILE_K * 2, PANELS = TILE_N / 64, PANEL_BYTES = TILE_K * 128, BOX_BYTES = 16 * 128;
constexpr int SLOT_BYTES = A_BYTES + PANELS * PANEL_BYTES, BOXES = SLOTS * SLOT_BYTES;
constexpr int FULL = BOXES + MATH_WARPS * 2 * BOX_BYTES, EMPTY = FULL + 8 * SLOTS;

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

// d (64 x 256) = a * b, plus d if `accumulate`. B's rows run along N, which wgmma calls transposed.
DEVICE void wgmma(float (&d)[128], u64 a, u64 b, bool accumulate) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
               "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
               "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
               "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
               "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
               "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
               "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
               "}, %128, %129, p, 1, 1, 0, 1; }"
               : SUMS64(0), SUMS64(64) : "l"(a), "l"(b), "r"(int(accumulate)));
}

// Jobs run down bands of BAND rows, so that those in flight share their operands in L2.
DEVICE int2 tile_corner(int job) {
  const int top = job / int(BAND * JOBS_N) * BAND, within = job % int(BAND * JOBS_N);
  const int height = min(int(BAND), JOBS_M - top);
  return make_int2(within / height * TILE_N, ((top + within % height) * CLUSTER + blockIdx.x % CLUSTER) * TILE_M);
}

DEVICE void feed(u32 shared, const CUtensorMap& a_map, const CUtensorMap& b_map) {
  Cursor at;
  for (int job = blockIdx.x / CLUSTER; job < JOBS; job += gridDim.x / CLUSTER) {
    const int2 corner = tile_corner(job);
    for (int k = 0; k < K_STEPS * TILE_K; k += TILE_K, at.advance()) {
      const u32 slot = shared + at.slot * SLOT_BYTES, full = shared + FULL + 8 * at.slot;
      barrier_wait(shared + EMPTY + 8 * at.slot, at.phase ^ 1);  // passes at once on the first lap
      barrier_expect(full, SLOT_BYTES);
      tma_load(slot, a_map, k, corner.y, full);
#pragma unroll
      for (int i = 0; i < PANELS; i += CLUSTER) {
        const int panel = i + blockIdx.x % CLUSTER;
        tma_multicast(slot + A_BYTES + panel * PANEL_BYTES, b_map, corner.x + 64 * panel, k, full);
      }
    }
  }
  // A block must outlive the signals that the rest of its cluster sends it.
  for (int i = 0; i < SLOTS; i++, at.advance()) barrier_wait(shared + EMPTY + 8 * at.slot, at.phase ^ 1);
}

DEVICE void multiply(u32 shared, const CUtensorMap& out_map, int warp, int lane) {
  Cursor next, oldest;
  float sums[128];
  u32 finished[64];  // the previous tile, already in fp16
  int2 finished_corner = make_int2(-1, -1);

  const auto start_step = [&](bool accumulate) {
    const u32 slot = shared + next.slot * SLOT_BYTES;
    const u64 a = descriptor(slot + warp / 4 * (A_BYTES / 2)), b = descriptor(slot + A_BYTES, PANEL_BYTES);
    barrier_wait(shared + FULL + 8 * next.slot, next.phase);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < TILE_K; k += 16) wgmma(sums, a + k * 2 / 16, b + k * 128 / 16, accumulate || k > 0);
    wgmma_commit();
    next.advance();
  };
  const auto release_slot = [&] {  // every block of the cluster writes into this slot, so each must be told
    if (lane < CLUSTER) barrier_arrive(shared + EMPTY + 8 * oldest.slot, lane);
    oldest.advance();
  };
  const auto store_panel = [&](int panel) {
    store_box(out_map, finished_corner.x + 64 * panel, finished_corner.y + 16 * warp, finished + 16 * panel,
              shared + BOXES + (2 * warp + panel % 2) * BOX_BYTES, lane);
  };

  for (int job = blockIdx.x / CLUSTER; job < JOBS; job += gridDim.x / CLUSTER) {
#pragma unroll
    for (int step = 0; step < PANELS; step++) {
      start_step(step > 0);
      if (step > 0) wgmma_wait<1>(), release_slot();
      if (finished_corner.x >= 0) store_panel(step);
    }
#pragma unroll 1
    for (int step = PANELS; step < K_STEPS; step++) {
      start_step(true);
      wgmma_wait<1>();
      release_slot();
    }
    finished_corner = tile_corner(job);
    wgmma_wait<0>();
    pin(sums);
    release_slot();
#pragma unroll
    for (int i = 0; i < 64; i++) finished[i] = pack(sums[2 * i], sums[2 * i + 1]);
  }
#pragma unroll
  for (int panel = 0; panel < PANELS; panel++) store_panel(panel);
  if (lane == 0) tma_store_wait<0>();
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
matmul(const __grid_constant__ CUtensorMap a_map, const __grid_constant__ CUtensorMap b_map,
       const __grid_constant__ CUtensorMap out_map) {
  extern __shared__ __align__(1024) char memory[];
  const u32 shared = __cvta_generic_to_shared(memory);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // the shuffle lets the compiler use uniform registers
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < SLOTS; slot++) {
      barrier_init(shared + FULL + 8 * slot, 1);
      barrier_init(shared + EMPTY + 8 * slot, MATH_WARPS * CLUSTER);
    }
  }
  if (threadIdx.x == 32) tma_prefetch(a_map), tma_prefetch(b_map), tma_prefetch(out_map);
  publish_barriers();
  if (warp >= MATH_WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 32 * MATH_WARPS) feed(shared, a_map, b_map);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply(shared, out_map, warp, threadIdx.x % 32);
  }
}
