// idea: Split each operand into two bf16 parts and add three wgmma products. That keeps fp32's range and 16 of its 24
//   bits: inside the fp32 limit, with about four times the error of cuBLAS. Pairs of blocks share B by multicast.
// category: asynchrony
// precision: fp32
/* plan
arch = ["sm_90a"]
requires = ["max(A_dim0, A_dim1, B_dim1) <= 16000000"]
tune = { CLUSTER = [2, 1], BAND = [8, 4] }

[define]
TILE_M = 128
TILE_N = 256
PLANES = 4
STAGES = 9
STEPS = "cdiv(A_dim1, 16)"
TILES_M = "cdiv(A_dim0, TILE_M * CLUSTER) * CLUSTER"
TILES_N = "cdiv(B_dim1, TILE_N)"
A_BLOCKS = "TILES_M * 4 * cdiv(STEPS, 8)"

[workspace]
a_tiles = { dtype = "int32", shape = ["TILES_M", "STEPS", "PLANES", "TILE_M", 4] }
b_tiles = { dtype = "int32", shape = ["TILES_N", "STEPS", "PLANES", "TILE_N", 4] }

[[launch]]
kernel = "split_operands"
grid = ["A_BLOCKS + TILES_N * STEPS"]
block = [256]
args = ["A", "B", "a_tiles", "b_tiles"]

[[launch]]
kernel = "multiply"
grid = ["min(TILES_M * TILES_N, SM_COUNT // CLUSTER * CLUSTER)"]
block = [384]
shared = "STAGES * ((TILE_M + TILE_N) * 64 + 16)"
args = ["a_tiles", "b_tiles", "out"]
*/
// A plane is 16 bytes along K for every row of a tile, which is wgmma's layout without swizzle. A stage is four planes
// of A and four of B. An infinite input gives NaN, since its low part is inf - inf.
using u32 = unsigned;
using u64 = unsigned long long;
constexpr long long M = A_dim0, K = A_dim1, N = B_dim1;
constexpr int A_BYTES = TILE_M * 64, B_BYTES = TILE_N * 64, STAGE_BYTES = A_BYTES + B_BYTES;
constexpr int STEPS_PER_CARRY = 16;

__device__ __forceinline__ u32 to_bf16_pair(float first, float second) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// high + low holds 16 significant bits of each value, and keeps fp32's range.
__device__ __forceinline__ void split(float first, float second, u32& high, u32& low) {
  high = to_bf16_pair(first, second);
  low = to_bf16_pair(first - __uint_as_float(high << 16), second - __uint_as_float(high & 0xffff0000));
}

// Sixteen values along K become one stage: two planes of high parts, then two of low parts.
template <int ROWS> __device__ __forceinline__ void store_planes(uint4* to, const float (&v)[16]) {
  u32 high[8], low[8];
#pragma unroll
  for (int i = 0; i < 8; i++) split(v[2 * i], v[2 * i + 1], high[i], low[i]);
#pragma unroll
  for (int plane = 0; plane < 4; plane++) {
    const u32* words = (plane < 2 ? high : low) + plane % 2 * 4;
    to[plane * ROWS] = make_uint4(words[0], words[1], words[2], words[3]);
  }
}

// Four neighbours in a row of a ROWS x COLUMNS matrix, with zeros outside it. `column` is a multiple of 4.
template <long long ROWS, long long COLUMNS>
__device__ __forceinline__ float4 load4(const float* __restrict__ matrix, int row, int column) {
  const float* from = matrix + row * COLUMNS + column;
  const auto has = [&](int i) { return row < ROWS && column + i < COLUMNS; };
  if (COLUMNS % 4 == 0) return has(0) ? *reinterpret_cast<const float4*>(from) : float4{};
  return {has(0) ? from[0] : 0.f, has(1) ? from[1] : 0.f, has(2) ? from[2] : 0.f, has(3) ? from[3] : 0.f};
}

extern "C" __global__ void __launch_bounds__(256)
split_operands(const float* __restrict__ A, const float* __restrict__ B, uint4* a_tiles, uint4* b_tiles) {
  float v[16];
  if (blockIdx.x < A_BLOCKS) {  // 32 rows by 8 steps, so that reads and writes both come in runs of 512 bytes
    constexpr u32 ACROSS = (STEPS + 7) / 8;
    const int row = blockIdx.x / ACROSS * 32 + threadIdx.x / 32 % 4 * 8 + threadIdx.x % 8;
    const int step = blockIdx.x % ACROSS * 8 + threadIdx.x / 128 * 4 + threadIdx.x / 8 % 4;
    if (step >= STEPS) return;
#pragma unroll
    for (int i = 0; i < 16; i += 4) {
      const float4 four = load4<M, K>(A, row, step * 16 + i);
      v[i] = four.x, v[i + 1] = four.y, v[i + 2] = four.z, v[i + 3] = four.w;
    }
    store_planes<TILE_M>(a_tiles + (row / TILE_M * STEPS + step) * PLANES * TILE_M + row % TILE_M, v);
  } else {
    const int block = blockIdx.x - A_BLOCKS, tile = block % int(TILES_N), step = block / int(TILES_N);
    const int column = tile * TILE_N + threadIdx.x;
#pragma unroll
    for (int i = 0; i < 16; i++) v[i] = step * 16 + i < K && column < N ? B[(step * 16 + i) * N + column] : 0.f;
    store_planes<TILE_N>(b_tiles + (tile * STEPS + step) * PLANES * TILE_N + threadIdx.x, v);
  }
}

__device__ __forceinline__ void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

__device__ __forceinline__ void bulk_copy(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

// The bytes land at the same address in every block of the cluster, and count on each block's own barrier.
__device__ __forceinline__ void bulk_multicast(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1], %2, [%3], %4;"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier), "h"((unsigned short)((1 << CLUSTER) - 1)) : "memory");
}

// Tells every block of the cluster that this warp has finished with a stage.
__device__ __forceinline__ void release(u32 barrier) {
  const u32 rank = threadIdx.x % 32;
  asm volatile("{ .reg .pred mine; .reg .b32 remote; setp.lt.u32 mine, %1, %2;"
               "@mine mapa.shared::cluster.u32 remote, %0, %1; @mine mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
               ::"r"(barrier), "r"(rank), "n"(int(CLUSTER)) : "memory");
}

__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> __device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of the accumulators across a wait or a fence.
template <int COUNT> __device__ __forceinline__ void pin(float (&d)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(d[i])::"memory");
}

// Two planes of a tile: groups of 8 rows lie 128 bytes apart, and the planes ROWS * 16.
template <int ROWS> __device__ __forceinline__ u64 describe(u32 address) {
  return 8ull << 32 | ROWS << 16 | (address & 0x3ffff) >> 4;
}

#define ACCUMULATOR_LIST \
  "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21," \
  "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43," \
  "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65," \
  "%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87," \
  "%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109," \
  "%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127}"
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define ACCUMULATORS \
  SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112)

__device__ __forceinline__ void wgmma_bf16(float (&d)[128], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 " ACCUMULATOR_LIST ", %128, %129, 1, 1, 1, 0, 0;"
               : ACCUMULATORS : "l"(a), "l"(b) : "memory");
}

struct Ring {
  u32 base, slot = 0, parity = 0;

  __device__ u32 stage() const { return base + slot * STAGE_BYTES; }
  __device__ u32 full() const { return base + int(STAGES) * STAGE_BYTES + slot * 16; }
  __device__ u32 empty() const { return full() + 8; }
  __device__ void advance() {
    if (++slot == STAGES) slot = 0, parity ^= 1;
  }
};

// Tiles are numbered down bands of rows, so that those in work at one time share their operands in L2.
__device__ __forceinline__ int2 place(int tile) {
  constexpr int ROWS = BAND * CLUSTER, PER_BAND = ROWS * TILES_N;
  const int top = tile / PER_BAND * ROWS, rows = min(ROWS, int(TILES_M) - top);
  return make_int2(top + tile % PER_BAND % rows, tile % PER_BAND / rows);
}

__device__ __forceinline__ void produce(Ring ring, const char* a_tiles, const char* b_tiles) {
  constexpr long long TILE_STAGES = STEPS * PLANES / 4;
  constexpr int SHARE = B_BYTES / CLUSTER;
  const int share = blockIdx.x % int(CLUSTER) * SHARE;
  for (int tile = blockIdx.x; tile < TILES_M * TILES_N; tile += gridDim.x) {
    const int2 at = place(tile);
    const char *a = a_tiles + at.x * TILE_STAGES * A_BYTES, *b = b_tiles + at.y * TILE_STAGES * B_BYTES + share;
#pragma unroll 1
    for (int i = 0; i < TILE_STAGES; i++, a += A_BYTES, b += B_BYTES, ring.advance()) {
      barrier_wait(ring.empty(), ring.parity ^ 1);
      barrier_expect(ring.full(), STAGE_BYTES);
      bulk_copy(ring.stage(), a, A_BYTES, ring.full());
      if (CLUSTER == 1) bulk_copy(ring.stage() + A_BYTES, b, B_BYTES, ring.full());
      else bulk_multicast(ring.stage() + A_BYTES + share, b, SHARE, ring.full());
    }
  }
}

// Tensor cores truncate as they add, which biases a long sum by a share of its size. So the sum's top 16 bits are
// carried into a register of their own, two to a register, and the tensor cores go on with the small remainder.
__device__ __forceinline__ float2 total(const float (&d)[128], const u32 (&carried)[64], int pair) {
  return make_float2(d[2 * pair] + __uint_as_float(carried[pair] << 16),
                     d[2 * pair + 1] + __uint_as_float(carried[pair] & 0xffff0000));
}

__device__ __forceinline__ void carry(float (&d)[128], u32 (&carried)[64]) {
#pragma unroll
  for (int pair = 0; pair < 64; pair++) {
    const float2 sum = total(d, carried, pair);
    carried[pair] = __byte_perm(__float_as_uint(sum.x), __float_as_uint(sum.y), 0x7632);
    d[2 * pair] = sum.x - __uint_as_float(__float_as_uint(sum.x) & 0xffff0000);
    d[2 * pair + 1] = sum.y - __uint_as_float(__float_as_uint(sum.y) & 0xffff0000);
  }
}

__device__ __forceinline__ void consume(Ring ring, int group, float* out) {
  for (int tile = blockIdx.x; tile < TILES_M * TILES_N; tile += gridDim.x) {
    float d[128] = {};
    u32 carried[64] = {};
    // The two warpgroups carry at different steps, so that one of them always feeds the tensor cores.
    for (int step = 0, stop = STEPS_PER_CARRY >> group;; stop += STEPS_PER_CARRY) {
      u32 in_use = 0;
      pin(d);
#pragma unroll 1
      do {
        barrier_wait(ring.full(), ring.parity);
        const u32 a = ring.stage() + group * 64 * 16, b = ring.stage() + A_BYTES;
        const u64 a_first = describe<TILE_M>(a), a_second = describe<TILE_M>(a + A_BYTES / 2);
        const u64 b_first = describe<TILE_N>(b), b_second = describe<TILE_N>(b + B_BYTES / 2);
        wgmma_fence();
        wgmma_bf16(d, a_second, b_first);
        wgmma_bf16(d, a_first, b_second);
        wgmma_bf16(d, a_first, b_first);
        wgmma_commit();
        wgmma_wait<1>();
        if (in_use) release(in_use);
        in_use = ring.empty();
        ring.advance();
      } while (++step < min(stop, int(STEPS)));
      wgmma_wait<0>();
      pin(d);
      release(in_use);
      if (step == STEPS) break;
      carry(d, carried);
    }

    const int2 at = place(tile);
    const int top = at.x * TILE_M + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const int left = at.y * TILE_N + threadIdx.x % 4 * 2;
#pragma unroll
    for (int pair = 0; pair < 64; pair++) {
      const int row = top + pair % 2 * 8, column = left + pair / 2 * 8;
      if ((M != TILES_M * TILE_M && row >= M) || (N % TILE_N != 0 && column >= N)) continue;
      const float2 sum = total(d, carried, pair);
      float* to = out + top * N + left + (pair % 2 * 8 * N + pair / 2 * 8);
      if (N % 2 == 0) {
        *reinterpret_cast<float2*>(to) = sum;
      } else {
        to[0] = sum.x;
        if (column + 1 < N) to[1] = sum.y;
      }
    }
  }
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(384, 1)
multiply(const char* __restrict__ a_tiles, const char* __restrict__ b_tiles, float* __restrict__ out) {
  extern __shared__ __align__(128) char shared[];
  const Ring ring{u32(__cvta_generic_to_shared(shared))};
  if (threadIdx.x < STAGES) {
    const Ring mine{ring.base, threadIdx.x};
    barrier_init(mine.full(), 1);
    barrier_init(mine.empty(), 8 * CLUSTER);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  cluster_sync();
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) produce(ring, a_tiles, b_tiles);
    __syncwarp();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(ring, group, out);
  }
  cluster_sync();  // no block may leave while its peer still signals to it
}
