// idea: Each warp multiplies a 64 x 64 tile with mma.sync. cp.async keeps several swizzled stages in flight, and the
//   next fragments are loaded into registers while the present ones are multiplied.
// category: asynchrony
// precision: fp16
/* plan
requires = ["A_dim0 % 128 == 0", "B_dim1 % TILE_N == 0", "A_dim1 % TILE_K == 0", "A_numel == A_dim0 * A_dim1",
            "max(A_dim1, B_dim1) <= 4194304"]
tune = { TILE_N = [256, 128], TILE_K = [32, 64] }
define = { THREADS = "TILE_N", STAGE_BYTES = "(128 + TILE_N) * TILE_K * 2", STAGES = "min(4, 101376 // STAGE_BYTES)" }

[[launch]]
kernel = "matmul"
grid = ["A_dim0 // 128 * (B_dim1 // TILE_N)"]
block = ["THREADS"]
shared = "STAGES * STAGE_BYTES"
args = ["A", "B", "out"]
*/
// Limited by the rate of mma.sync, which on Hopper is well below that of wgmma.
#include <cuda_fp16.h>

#define DEVICE static __device__ __forceinline__
using u32 = unsigned;

constexpr int N = B_dim1, K = A_dim1, TILE_M = 128, STEPS = K / TILE_K, SLICES = TILE_K / 16;
constexpr int TILES_M = A_dim0 / TILE_M, TILES_N = N / TILE_N, BAND = 16, A_BYTES = TILE_M * TILE_K * 2;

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

extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const __half* __restrict__ A, const __half* __restrict__ B, __half* __restrict__ out) {
  extern __shared__ __align__(128) char memory[];
  const u32 shared = __cvta_generic_to_shared(memory);
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warp_row = warp % 2 * 64, warp_column = warp / 2 * 64;
  // Blocks run down bands of BAND rows, so that those in flight share their operands in L2.
  const int top = blockIdx.x / (BAND * TILES_N) * BAND, within = blockIdx.x % (BAND * TILES_N);
  const int height = min(BAND, TILES_M - top);
  const long long row = (top + within % height) * TILE_M, column = within / height * TILE_N;

  // A step's copies start in two bursts, which leaves shared memory freer for ldmatrix than one would.
  const auto fetch_a = [&](int step, u32 stage) {
    fetch<TILE_M, TILE_K>(stage, A + row * K + step * TILE_K, K, step < STEPS);
  };
  const auto fetch_b = [&](int step, u32 stage) {
    fetch<TILE_K, TILE_N>(stage + A_BYTES, B + step * TILE_K * N + column, N, step < STEPS);
    fetch_commit();
  };
  u32 a[2][4][4], b[2][4][4];
  const auto load_slice = [&](int slice, u32 stage) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      load_piece<TILE_K, A_MK>(a[slice % 2][i], stage + warp_row * TILE_K * 2, 16 * i, 16 * slice, lane);
      load_piece<TILE_N, B_KN>(b[slice % 2][i], stage + A_BYTES + warp_column * 2, 16 * slice, 16 * i, lane);
    }
  };

#pragma unroll
  for (int step = 0; step < STAGES - 1; step++)
    fetch_a(step, shared + step * STAGE_BYTES), fetch_b(step, shared + step * STAGE_BYTES);
  u32 stage = shared, spent = shared + (STAGES - 1) * STAGE_BYTES;
  fetch_a(STAGES - 1, spent);
  fetch_wait<STAGES - 2>();
  load_slice(0, stage);
  float sums[4][32] = {};
#pragma unroll 1
  for (int step = 0; step < STEPS; step++) {
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      if (slice < SLICES - 1) {
        load_slice(slice + 1, stage);
        if (slice == 0) fetch_b(step + STAGES - 1, spent);
      } else {  // the stage's last slice is in registers, so its room can be refilled
        fetch_wait<STAGES - 2>();
        spent = stage;
        stage = stage == shared + (STAGES - 1) * STAGE_BYTES ? shared : stage + STAGE_BYTES;
        load_slice(0, stage);
        fetch_a(step + STAGES, spent);
      }
#pragma unroll
      for (int i = 0; i < 16; i++) mma_16x16(sums[i / 4] + i % 4 * 8, a[slice % 2][i / 4], b[slice % 2][i % 4]);
    }
  }

  __syncthreads();
#pragma unroll
  for (int i = 0; i < 4; i++) {
    u32 pairs[16];
#pragma unroll
    for (int j = 0; j < 16; j++) pairs[j] = pack(sums[i][2 * j], sums[i][2 * j + 1]);
    __half* to = out + (row + warp_row + 16 * i) * N + column + warp_column;
    store_rows<64>(to, N, pairs, memory + (4 * warp + i) * 16 * 128, lane);
  }
}
