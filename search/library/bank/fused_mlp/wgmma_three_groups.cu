// idea: Three math warpgroups, each with its own 64-row tile of x read from shared memory, share a ring of weight
//   tiles. While one activates or normalises, the other two feed the tensor cores.
// category: memory
// precision: fp16
/* plan
arch = ["sm_90a"]
requires = [
  "fc1_weight_dim1 == 128", "fc2_weight_dim0 == 128", "fc1_weight_dim0 % 128 == 0",
  "fc1_weight_dim0 >= 256", "fc1_weight_dim0 <= 640",
]
tune = { REUSE = [1, 0], ORDER = [1, 2] }

[define]
PER_BLOCK = "cdiv(cdiv(x_numel // 128, 64), SM_COUNT)"

[tensor_map]
x_map = { buffer = "x", dims = [128, "x_numel // 128"], box = [64, 64], swizzle = 128 }
fc1_map = { buffer = "fc1_weight", dims = [128, "fc1_weight_dim0"], box = [64, 128], swizzle = 128 }
fc2_map = { buffer = "fc2_weight", dims = ["fc1_weight_dim0", 128], box = [64, 128], swizzle = 128 }
out_map = { buffer = "out", dims = [128, "x_numel // 128"], box = [64, 16], swizzle = 128 }

[[launch]]
kernel = "fused_mlp"
grid = ["cdiv(cdiv(x_numel // 128, 64), PER_BLOCK)"]
block = [512]
shared = "231040 + 2 * fc1_weight_dim0"
args = ["x_map", "fc1_map", "fc2_map", "out_map", "fc1_bias", "fc2_bias", "ln_weight", "ln_bias"]
*/
// TMA pads and clips the last rows.
#include <cuda.h>
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;
using u64 = unsigned long long;

constexpr int GROUPS = 3, MATH_WARPS = 4 * GROUPS, HIDDEN = fc1_weight_dim0, CHUNKS = HIDDEN / 128;
constexpr int BLOCK_TILES = PER_BLOCK, ROUNDS = (BLOCK_TILES + GROUPS - 1) / GROUPS;
constexpr int ROTATION = REUSE ? CHUNKS - 2 : 0;  // a round starts with the two chunks that are still in the ring
constexpr float EPSILON = 1e-5f;

// Shared memory: the ring of weight tiles, two x buffers a warpgroup, barriers, Vectors.
// Every tile is two panels of 64 columns.
constexpr int SLOTS = 4, W_PANEL = 128 * 128, W_BYTES = 2 * W_PANEL, X_PANEL = 64 * 128, X_BYTES = 2 * X_PANEL;
constexpr int ROWS = SLOTS * W_BYTES, FULL = ROWS + 2 * GROUPS * X_BYTES, EMPTY = FULL + 8 * SLOTS;
constexpr int ROWS_FULL = EMPTY + 8 * SLOTS, VECTORS = FULL + 128;

DEVICE void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 phase) {
  u32 done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(phase) : "memory");
  } while (!done);
}

DEVICE void tma_prefetch(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }
DEVICE void tma_load(u32 to, const CUtensorMap& map, int column, int row, u32 barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
}
DEVICE void tma_store(const CUtensorMap& map, int column, int row, u32 from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
}
DEVICE void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

DEVICE int first_row(int group, int lap) { return (int(blockIdx.x) * BLOCK_TILES + lap * GROUPS + group) * 64; }

// Requests the x tile that warpgroup `group` works on in round `lap`.
DEVICE void fetch_rows(u32 shared, const CUtensorMap& x_map, int group, int lap) {
  const int buffer = 2 * group + (lap & 1), row = first_row(group, lap);
  const u32 to = shared + ROWS + buffer * X_BYTES, full = shared + ROWS_FULL + 8 * buffer;
  barrier_expect(full, X_BYTES);
  tma_load(to, x_map, 0, row, full);
  tma_load(to + X_PANEL, x_map, 64, row, full);
}

// The low word of a wgmma descriptor. The high word, 0x40000040, says: 128-byte swizzle, 8-row groups 1024 bytes apart.
DEVICE u32 descriptor(u32 address) { return (1u << 16) | ((address & 0x3FFFF) >> 4); }
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// The compiler does not know that wgmma is asynchronous; these keep values on their side of a fence or a wait.
DEVICE void pin(float (&sums)[64]) {
#pragma unroll
  for (int i = 0; i < 64; i++) asm volatile("" : "+f"(sums[i])::"memory");
}
DEVICE void pin(u32 (&pairs)[32]) {
#pragma unroll
  for (int i = 0; i < 32; i++) asm volatile("" : "+r"(pairs[i])::"memory");
}

#define UPDATED(i) "+f"(d[i])
#define WRITTEN(i) "=f"(d[i])
#define SUMS4(F, i) F(i), F(i + 1), F(i + 2), F(i + 3)
#define SUMS16(F, i) SUMS4(F, i), SUMS4(F, i + 4), SUMS4(F, i + 8), SUMS4(F, i + 12)
#define SUMS64(F) SUMS16(F, 0), SUMS16(F, 16), SUMS16(F, 32), SUMS16(F, 48)
#define WGMMA_TEXT                                                                   \
  "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "

// d = a * b, both in shared memory. The sums are write-only, so they are not live before this.
DEVICE void wgmma_first(float (&d)[64], u32 a, u32 b) {
  asm volatile("{ .reg .pred p; .reg .b32 top; .reg .b64 da, db;\n"
               "setp.ne.b32 p, 0, 0; mov.b32 top, 0x40000040;\n"
               "mov.b64 da, {%64, top}; mov.b64 db, {%65, top};\n"
               WGMMA_TEXT "da, db, p, 1, 1, 0, 0; }"
               : SUMS64(WRITTEN)
               : "r"(a), "r"(b));
}
// d += a * b, both in shared memory. The offsets count 16 bytes.
DEVICE void wgmma_shared(float (&d)[64], u32 a, u32 a_offset, u32 b, u32 b_offset) {
  asm volatile("{ .reg .pred p; .reg .b32 top, la, lb; .reg .b64 da, db;\n"
               "setp.ne.b32 p, 1, 0; mov.b32 top, 0x40000040;\n"
               "add.u32 la, %64, %65; add.u32 lb, %66, %67;\n"
               "mov.b64 da, {la, top}; mov.b64 db, {lb, top};\n"
               WGMMA_TEXT "da, db, p, 1, 1, 0, 0; }"
               : SUMS64(UPDATED)
               : "r"(a), "r"(a_offset), "r"(b), "r"(b_offset));
}
// d += a * b, with a in registers.
DEVICE void wgmma_registers(float (&d)[64], const u32* a, u32 b, u32 b_offset) {
  asm volatile("{ .reg .pred p; .reg .b32 top, lb; .reg .b64 db;\n"
               "setp.ne.b32 p, 1, 0; mov.b32 top, 0x40000040;\n"
               "add.u32 lb, %68, %69; mov.b64 db, {lb, top};\n"
               WGMMA_TEXT "{%64, %65, %66, %67}, db, p, 1, 1, 0; }"
               : SUMS64(UPDATED)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b), "r"(b_offset));
}

// Four neighbouring lanes share a row of a tensor-core result.
DEVICE float row_total(const float (&part)[4]) {
  float value = (part[0] + part[1]) + (part[2] + part[3]);
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}

// Bias and ReLU on a pair of hidden values. Unlike fmaxf, this ReLU passes a NaN on.
DEVICE u32 activate(float low, float high, u32 bias) {
  const __half2 pair =
      __hfma2_relu(__floats2half2_rn(low, high), __float2half2_rn(1.f), reinterpret_cast<const __half2&>(bias));
  return reinterpret_cast<const u32&>(pair);
}
DEVICE u32 affine(float low, float high, u32 weight, u32 bias) {
  const __half2 pair = __hfma2(__floats2half2_rn(low, high), reinterpret_cast<const __half2&>(weight),
                               reinterpret_cast<const __half2&>(bias));
  return reinterpret_cast<const u32&>(pair);
}

// The vectors that every row needs. Entry 4 * n + lane % 4 of a uint4 array holds that lane's four pairs of columns
// 32 * n to 32 * n + 31. The second bias is stored for both of a lane's rows, as the sums hold it.
struct Vectors {
  float4 second_bias[64];
  uint4 norm_weight[16], norm_bias[16];
  uint4 first_bias[HIDDEN / 8];
};
static_assert(VECTORS + sizeof(Vectors) == 231040 + 2 * HIDDEN, "the plan's shared memory");
static_assert(HIDDEN / 2 <= 32 * MATH_WARPS - 64, "one pair of the first bias a thread");

DEVICE int permuted(int pair) { return (pair & ~15) | ((pair & 3) << 2) | ((pair >> 2) & 3); }

// Normalises a warp's 16 rows and sends them out through `box`, its own rows of the finished x buffer.
DEVICE void finish_tile(float (&sums)[64], const Vectors& vectors, const CUtensorMap& out_map, u32 box, int row,
                        int lane) {
  float part[2][4], mean[2], scale[2];
#pragma unroll
  for (int i = 0; i < 64; i++) {
    const int r = i / 2 % 2, p = i / 4 % 2 * 2 + i % 2;
    if (i < 8) part[r][p] = sums[i];
    else part[r][p] += sums[i];
  }
#pragma unroll
  for (int r = 0; r < 2; r++) mean[r] = row_total(part[r]) * (1.f / 128);
#pragma unroll
  for (int i = 0; i < 64; i++) {  // centred first: E[y^2] - E[y]^2 would cancel
    const int r = i / 2 % 2, p = i / 4 % 2 * 2 + i % 2;
    sums[i] -= mean[r];
    if (i < 8) part[r][p] = sums[i] * sums[i];
    else part[r][p] = fmaf(sums[i], sums[i], part[r][p]);
  }
#pragma unroll
  for (int r = 0; r < 2; r++) scale[r] = rsqrtf(row_total(part[r]) * (1.f / 128) + EPSILON);

  // This lane's stmatrix address for the first 16 x 16 piece, in 128-byte rows swizzled as TMA does.
  const u32 address = box + (lane & 15) * 128 + ((lane >> 4) ^ (lane & 7)) * 16;
#pragma unroll
  for (int panel = 0; panel < 2; panel++) {
#pragma unroll
    for (int side = 0; side < 2; side++) {
      const int n = 2 * panel + side;
      const uint4 w = vectors.norm_weight[4 * n + (lane & 3)], b = vectors.norm_bias[4 * n + (lane & 3)];
      const u32 weight[4] = {w.x, w.y, w.z, w.w}, bias[4] = {b.x, b.y, b.z, b.w};
      u32 pairs[8];
#pragma unroll
      for (int i = 0; i < 8; i++)
        pairs[i] = affine(sums[16 * n + 2 * i] * scale[i % 2], sums[16 * n + 2 * i + 1] * scale[i % 2],
                          weight[i / 2], bias[i / 2]);
#pragma unroll
      for (int piece = 0; piece < 2; piece++) {
        const u32 to = (address ^ u32((2 * side + piece) * 32)) + panel * X_PANEL;
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     ::"r"(to), "r"(pairs[4 * piece]), "r"(pairs[4 * piece + 1]), "r"(pairs[4 * piece + 2]),
                       "r"(pairs[4 * piece + 3])
                     : "memory");
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane == 0) tma_store(out_map, 64 * panel, row, box + panel * X_PANEL);
    __syncwarp();
  }
}

// Weight tile number n goes to slot n % 4. Even ones belong to the first layer, odd ones to the second.
DEVICE void feed(u32 shared, const CUtensorMap& x_map, const CUtensorMap& fc1_map, const CUtensorMap& fc2_map) {
  constexpr int SECOND_AFTER = ORDER == 2 ? 1 : 0, THIRD_AFTER = ORDER;
  fetch_rows(shared, x_map, 0, 0);
#pragma unroll
  for (int n = 0; n < SLOTS; n++) {  // the ring starts empty
    const u32 to = shared + n * W_BYTES, full = shared + FULL + 8 * n;
    const int unit = n / 2 * 128;
    barrier_expect(full, W_BYTES);
    if (n % 2 == 0) {
      tma_load(to, fc1_map, 0, unit, full);
      tma_load(to + W_PANEL, fc1_map, 64, unit, full);
    } else {
      tma_load(to, fc2_map, unit, 0, full);
      tma_load(to + W_PANEL, fc2_map, unit + 64, 0, full);
    }
    if (n == SECOND_AFTER && BLOCK_TILES > 1) fetch_rows(shared, x_map, 1, 0);
    if (n == THIRD_AFTER && BLOCK_TILES > 2) fetch_rows(shared, x_map, 2, 0);
  }
#pragma unroll 1
  for (u32 step = 2; step < u32(ROUNDS * CHUNKS); step++) {
    const u32 lap = step / CHUNKS, turn = step % CHUNKS, phase = (step >> 1) & 1;
    const int unit = (turn + lap * ROTATION) % CHUNKS * 128;
#pragma unroll
    for (int layer = 0; layer < 2; layer++) {
      const u32 slot = 2 * (step & 1) + layer, to = shared + slot * W_BYTES, full = shared + FULL + 8 * slot;
      barrier_wait(shared + EMPTY + 8 * slot, phase ^ 1);
      if (REUSE && turn < 2) {
        barrier_arrive(full);  // the slot already holds this tile
      } else {
        barrier_expect(full, W_BYTES);
        if (layer == 0) {
          tma_load(to, fc1_map, 0, unit, full);
          tma_load(to + W_PANEL, fc1_map, 64, unit, full);
        } else {
          tma_load(to, fc2_map, unit, 0, full);
          tma_load(to + W_PANEL, fc2_map, unit + 64, 0, full);
        }
      }
    }
  }
}

DEVICE void compute(u32 shared, const Vectors& vectors, const CUtensorMap& x_map, const CUtensorMap& out_map, int warp,
                    int lane) {
  const int group = warp >> 2;
  const int laps = (BLOCK_TILES - group + GROUPS - 1) / GROUPS;  // the rounds in which this warpgroup has a tile
  u32 step = 0;

#pragma unroll 1
  for (int lap = 0; lap < laps; lap++) {
    const int buffer = 2 * group + (lap & 1);
    const u32 rows = shared + ROWS + buffer * X_BYTES;

    float output[64];
#pragma unroll
    for (int j = 0; j < 16; j++) {
      const float4 bias = vectors.second_bias[4 * j + (lane & 3)];
      output[4 * j] = bias.x;
      output[4 * j + 1] = bias.y;
      output[4 * j + 2] = bias.z;
      output[4 * j + 3] = bias.w;
    }
    pin(output);
    barrier_wait(shared + ROWS_FULL + 8 * buffer, (lap >> 1) & 1);

#pragma unroll 1
    for (int turn = 0; turn < CHUNKS; turn++, step++) {
      const u32 slot = 2 * (step & 1), phase = (step >> 1) & 1;
      const u32 chunk = u32(turn + lap * ROTATION) % CHUNKS;
      const u32 a = descriptor(rows), first = descriptor(shared + slot * W_BYTES), second = first + W_BYTES / 16;
      u32 active[32];
      {
        float hidden[64];
        barrier_wait(shared + FULL + 8 * slot, phase);
        wgmma_fence();
        wgmma_first(hidden, a, first);
#pragma unroll
        for (int k = 1; k < 8; k++)
          wgmma_shared(hidden, a, (k / 4 * X_PANEL + k % 4 * 32) / 16, first, (k / 4 * W_PANEL + k % 4 * 32) / 16);
        wgmma_commit();
        wgmma_wait();
        pin(hidden);
        if (lane == 0) barrier_arrive(shared + EMPTY + 8 * slot);

        // A result's layout is also that of the next product's first operand.
#pragma unroll
        for (int n = 0; n < 4; n++) {
          const uint4 b = vectors.first_bias[16 * chunk + 4 * n + (lane & 3)];
          const u32 bias[4] = {b.x, b.y, b.z, b.w};
#pragma unroll
          for (int i = 0; i < 8; i++)
            active[8 * n + i] = activate(hidden[16 * n + 2 * i], hidden[16 * n + 2 * i + 1], bias[i / 2]);
        }
      }
      pin(active);
      barrier_wait(shared + FULL + 8 * slot + 8, phase);
      pin(output);
      wgmma_fence();
#pragma unroll
      for (int k = 0; k < 8; k++) wgmma_registers(output, active + 4 * k, second, (k / 4 * W_PANEL + k % 4 * 32) / 16);
      wgmma_commit();
      wgmma_wait();
      pin(output);
      if (lane == 0) barrier_arrive(shared + EMPTY + 8 * slot + 8);

      if (turn == 0 && lap + 1 < laps) {  // the last tile's results have left the other buffer: refill it
        if (lane == 0) tma_store_wait();
        __syncwarp();
        asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");
        if ((warp & 3) == 0 && lane == 0) fetch_rows(shared, x_map, group, lap + 1);
        __syncwarp();
      }
    }
    finish_tile(output, vectors, out_map, rows + (warp & 3) * 16 * 128, first_row(group, lap) + (warp & 3) * 16, lane);
  }

  // A warpgroup without a tile in the last round only keeps the ring turning.
#pragma unroll 1
  for (u32 n = 2 * step; n < u32(2 * ROUNDS * CHUNKS); n++) {
    barrier_wait(shared + FULL + 8 * (n & 3), (n >> 2) & 1);
    __syncwarp();
    if (lane == 0) barrier_arrive(shared + EMPTY + 8 * (n & 3));
  }
  if (lane == 0) tma_store_wait();
}

extern "C" __global__ void __launch_bounds__(512, 1)
fused_mlp(const __grid_constant__ CUtensorMap x_map, const __grid_constant__ CUtensorMap fc1_map,
          const __grid_constant__ CUtensorMap fc2_map, const __grid_constant__ CUtensorMap out_map,
          const u32* __restrict__ fc1_bias, const u32* __restrict__ fc2_bias, const u32* __restrict__ ln_weight,
          const u32* __restrict__ ln_bias) {
  extern __shared__ __align__(1024) char memory[];
  const u32 shared = __cvta_generic_to_shared(memory);
  const int thread = threadIdx.x;
  const int warp = __shfl_sync(~0u, thread / 32, 0);  // the shuffle lets the compiler use uniform registers
  if (thread == 0) {
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      barrier_init(shared + FULL + 8 * slot, 1);
      barrier_init(shared + EMPTY + 8 * slot, MATH_WARPS);
    }
#pragma unroll
    for (int buffer = 0; buffer < 2 * GROUPS; buffer++) barrier_init(shared + ROWS_FULL + 8 * buffer, 1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  if (thread == 32) tma_prefetch(x_map), tma_prefetch(fc1_map), tma_prefetch(fc2_map), tma_prefetch(out_map);
  __syncthreads();

  if (warp >= MATH_WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (thread == 32 * MATH_WARPS) feed(shared, x_map, fc1_map, fc2_map);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    Vectors& vectors = *reinterpret_cast<Vectors*>(memory + VECTORS);
    if (thread < 64) {
      const u32 second = __ldg(fc2_bias + thread), weight = __ldg(ln_weight + thread), bias = __ldg(ln_bias + thread);
      const float2 pair = __half22float2(reinterpret_cast<const __half2&>(second));
      vectors.second_bias[thread] = make_float4(pair.x, pair.y, pair.x, pair.y);
      reinterpret_cast<u32*>(vectors.norm_weight)[permuted(thread)] = weight;
      reinterpret_cast<u32*>(vectors.norm_bias)[permuted(thread)] = bias;
    } else if (thread - 64 < HIDDEN / 2) {  // other warps, so that the two waits for memory overlap
      reinterpret_cast<u32*>(vectors.first_bias)[permuted(thread - 64)] = __ldg(fc1_bias + (thread - 64));
    }
    __syncwarp();
    asm volatile("bar.sync 4, 384;" ::: "memory");
    compute(shared, vectors, x_map, out_map, warp, thread & 31);
  }
}
