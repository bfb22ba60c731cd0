// idea: Implicit GEMM on wgmma, pooled in registers, each operand split into two bf16 parts and three products added.
//   That keeps fp32's range and 16 of its 24 bits: inside the fp32 limit, with about ten times the error of cuDNN.
// category: precision
// precision: fp32
/* plan
arch = ["sm_90a"]
requires = [
  "conv1_weight_dim1 == x_dim1", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11",
  "out_dim2 == (x_dim2 - 15) // 8 + 1", "out_dim3 == (x_dim3 - 15) // 8 + 1",
  "x_dim1 == 3", "x_dim3 % 4 == 0", "x_dim3 <= 224", "x_dim2 <= 65536", "out_dim1 % FILTERS == 0",
  "x_dim0 * out_dim2 >= 2",
]
tune = { BATCH = [2, 3], SLOTS = [3, 4] }

[define]
FILTERS = 96
STEPS = 23
STEP_BYTES = 6144
PITCH = "x_dim3 + 4"
SLOT_FLOATS = "12 * PITCH + 8"
GROUP_FLOATS = "SLOTS * SLOT_FLOATS"
SLICES = "out_dim1 // FILTERS"
BLOCKS = "max(1, min(SM_COUNT // SLICES, x_dim0 * out_dim2 // 2))"

[workspace]
packed = { dtype = "int32", shape = ["SLICES", "STEPS", "STEP_BYTES // 4"] }
zeros = { dtype = "float32", shape = ["x_dim3"] }

[[launch]]
kernel = "pack_weights"
grid = ["STEPS", "SLICES"]
block = ["4 * FILTERS"]
args = ["conv1_weight", "packed", "zeros"]

[[launch]]
kernel = "convolve"
grid = ["BLOCKS", "SLICES"]
block = [256]
shared = "STEPS * STEP_BYTES + 2 * GROUP_FLOATS * 4 + 128"
args = ["x", "packed", "zeros", "conv1_bias", "out"]
*/
// The order of K is free, and is chosen for wide loads. A lane holds two neighbouring pixels, whose windows overlap in
// all but four columns, and the four lanes of a quad take four different lines, where line = 3 * tap row + channel.
// So a lane sees 92 values for each pixel: 8 lines of 11 taps, 3 taps of the 33rd line, and a zero.
using u32 = unsigned;
using u64 = unsigned long long;
constexpr int HEIGHT = x_dim2, WIDTH = x_dim3, OUT_HEIGHT = out_dim2, OUT_WIDTH = out_dim3;
constexpr int PLANE = OUT_HEIGHT * OUT_WIDTH, WEIGHT_BYTES = STEPS * STEP_BYTES;
// Slot q of an image holds input rows 4q - 2 to 4q + 1, and row q of the convolution reads slots q, q + 1 and q + 2.
constexpr int ROWS = 2 * OUT_HEIGHT + 1, IMAGE_SLOTS = ROWS + 2;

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

// The weight that meets value `value` of lane `lane` of a quad.
__device__ __forceinline__ float weight_at(const float* weight, int filter, int lane, int value) {
  const int line = value < 88 ? value / 11 * 4 + lane : 32, tap = value < 88 ? value % 11 : 3 * lane + value - 88;
  return value < 91 && tap < 11 ? weight[filter * 363 + line % 3 * 121 + line / 3 * 11 + tap] : 0.f;
}

// A step's weights are planes of 16 bytes for each filter, which is wgmma's layout without swizzle.
extern "C" __global__ void pack_weights(const float* __restrict__ weight, u32* packed, float* zeros) {
  const int step = blockIdx.x, filter = blockIdx.y * FILTERS + threadIdx.x / 4, lane = threadIdx.x % 4;
  float w[4];
#pragma unroll
  for (int i = 0; i < 4; i++) w[i] = weight_at(weight, filter, lane, 4 * step + i);
  u32 words[4];
  split(w[0], w[1], words[0], words[2]);
  split(w[2], w[3], words[1], words[3]);
  packed += (blockIdx.y * STEPS + step) * (STEP_BYTES / 4) + threadIdx.x;
#pragma unroll
  for (int plane = 0; plane < 4; plane++) packed[plane * 4 * FILTERS] = words[plane];
  if (step == 0 && blockIdx.y == 0)
    for (int i = threadIdx.x; i < WIDTH; i += blockDim.x) zeros[i] = 0.f;
}

__device__ __forceinline__ u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); }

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

// True in one lane. The compiler knows that, and issues a bulk copy without looping over the lanes.
__device__ __forceinline__ bool elect() {
  int chosen;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.b32 %0, 1, 0, one; }" : "=r"(chosen));
  return chosen;
}

__device__ __forceinline__ void sync_group(int group) { asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory"); }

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

__device__ __forceinline__ void pin(uint4& a) { asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)); }

#define ACCUMULATOR_LIST \
  "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23," \
  "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47}"
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ACCUMULATORS \
  FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28), FOUR(32), FOUR(36), FOUR(40), FOUR(44)

__device__ __forceinline__ void wgmma_bf16(float (&d)[48], const uint4& a, u64 b, int add = 1) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %53, 0; wgmma.mma_async.sync.aligned.m64n96k16.f32.bf16.bf16 "
               ACCUMULATOR_LIST ", {%48,%49,%50,%51}, %52, add, 1, 1, 0; }"
               : ACCUMULATORS : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(add) : "memory");
}

// A step is four values of each pixel: a fragment of high parts and one of low parts.
__device__ __forceinline__ void to_fragments(uint4 (&a)[2], const float* left, const float* right) {
  split(left[0], left[1], a[0].x, a[1].x);
  split(right[0], right[1], a[0].y, a[1].y);
  split(left[2], left[3], a[0].z, a[1].z);
  split(right[2], right[3], a[0].w, a[1].w);
}

__device__ __forceinline__ void multiply(float (&d)[48], const uint4 (&a)[2], u32 weights, int step) {
  // The descriptor counts in 16 bytes: groups of 8 filters lie 8 apart, planes FILTERS, and pairs of planes NEXT.
  constexpr u32 NEXT = 2 * FILTERS;
  const u64 b = 8ull << 32 | u32((FILTERS << 16) + (weights & 0x3ffff) / 16 + step * STEP_BYTES / 16);
  wgmma_bf16(d, a[1], b, step > 0);
  wgmma_bf16(d, a[0], b + NEXT);
  wgmma_bf16(d, a[0], b);
}

struct Values {
  float left[92], right[92];  // only those between their load and their use take up registers

  // `window` is the left pixel's first tap in line 4 * group, which lies 8 bytes short of a multiple of 16.
  __device__ __forceinline__ void load(int group, const float* window) {
    const int lane = threadIdx.x % 4;
    if (group == 8) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        const bool real = i < 3 && (i < 2 || lane < 3);  // a zero weight would not do: it would spread a NaN
        left[88 + i] = real ? window[3 * lane + i] : 0.f;
        right[88 + i] = real ? window[3 * lane + i + 4] : 0.f;
      }
      return;
    }
    window += lane * PITCH;
    const float2 a = *reinterpret_cast<const float2*>(window);
    const float4* middle = reinterpret_cast<const float4*>(window + 2);
    const float4 b = middle[0], c = middle[1], d = middle[2];
    const float taps[15] = {a.x, a.y, b.x, b.y, b.z, b.w, c.x, c.y, c.z, c.w, d.x, d.y, d.z, d.w, window[14]};
#pragma unroll
    for (int i = 0; i < 11; i++) left[11 * group + i] = taps[i], right[11 * group + i] = taps[i + 4];
  }
};

// Which of a warp's eight pairs of pixels a quad takes, and the reverse. Neighbouring quads read 64 bytes apart and
// their lines 16 bytes apart, which keeps 16-byte loads free of bank conflicts.
__device__ __forceinline__ int swap_low_bits(int quad) { return (quad & 4) | (quad & 1) << 1 | (quad & 2) >> 1; }

// A warpgroup's window on the input: the strip's slot `index` is kept at `index % SLOTS`.
struct Ring {
  float* slots;
  u32 barriers;
  int first, count;  // the strip's slots, numbered through all images

  __device__ float* slot(u32 index) const { return slots + index % u32(SLOTS) * u32(SLOT_FLOATS); }
  __device__ u32 barrier(u32 index) const { return barriers + index % u32(SLOTS) * 8; }
  __device__ void wait(u32 index) const { barrier_wait(barrier(index), index / u32(SLOTS) % 2); }

  // Each warp brings one input row. Four zeros between the lines are the padding of both.
  __device__ void fetch(int index, const float* x, const float* zeros) const {
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32 % 4, 0), number = first + index;
    const u32 image = number / IMAGE_SLOTS, row = number % IMAGE_SLOTS * 4 - 2 + warp;
    const float* from = row < HEIGHT ? x + (image * 3ull * HEIGHT + row) * WIDTH : zeros;
    const u32 to = shared_address(slot(index)) + (warp * 3 * u32(PITCH) + 4) * 4;
    const u32 apart = row < HEIGHT ? HEIGHT * WIDTH : 0;
    if (index < count && elect()) {
      barrier_expect(barrier(index), 3 * WIDTH * 4);
#pragma unroll
      for (int channel = 0; channel < 3; channel++)
        bulk_copy(to + channel * PITCH * 4, from + channel * apart, WIDTH * 4, barrier(index));
    }
    __syncwarp();
  }
};

// Starts the products of one row. While a batch of steps runs, the next is converted and the one after it loaded.
__device__ __forceinline__ void start_row(float (&d)[48], const Ring& ring, int index, int pair, u32 weights) {
  Values values;
  const auto load = [&](int from_step, int to_step) {
#pragma unroll
    for (int group = 0; group < 9; group++) {
      if (11 * group < 4 * from_step || 11 * group >= 4 * to_step) continue;
      if (group == 6) ring.wait(index + 2);
      values.load(group, ring.slot(index + group / 3) + group % 3 * 4 * PITCH + 8 * pair + 2);
    }
  };
  load(0, BATCH);
  pin(d);
#pragma unroll
  for (int first = 0; first < STEPS; first += BATCH) {
    load(first + BATCH, first + 2 * BATCH);
    uint4 a[BATCH][2];
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      if (first + i >= STEPS) continue;
      to_fragments(a[i], values.left + 4 * (first + i), values.right + 4 * (first + i));
      for (uint4& fragment : a[i]) pin(fragment);
    }
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (first + i < STEPS) multiply(d, a[i], weights, first + i);
    wgmma_commit();
    wgmma_wait<1>();
  }
}

// A predicated store. Written as an `if`, it becomes a branch with its address worked out again inside.
__device__ __forceinline__ void store_if(bool wanted, float* to, float value) {
  asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global.f32 [%1], %2; }"
               ::"r"(int(wanted)), "l"(to), "f"(value));
}

// Unlike fmaxf, this passes a NaN on, as PyTorch's ReLU and max-pool do.
__device__ __forceinline__ float larger(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// `columns` are maxima over three rows. A pooled pixel takes a pair of them and the first of the next pair.
__device__ __forceinline__ void store_row(float* to, const float (&columns)[48], const float* bias, int pair) {
  const int lane = threadIdx.x % 32, in_warp = swap_low_bits(lane / 4);
  const int neighbour = swap_low_bits((in_warp + 1) % 8) * 4 + lane % 4;
  to += lane % 4 * 2 * PLANE + pair;
#pragma unroll
  for (int i = 0; i < FILTERS / 4; i++) {
    const float left = columns[i / 2 * 4 + i % 2], right = columns[i / 2 * 4 + i % 2 + 2];
    const float top = larger(larger(left, right), __shfl_sync(~0u, left, neighbour));
    store_if(in_warp < 7 && pair < OUT_WIDTH, to + (i / 2 * 8 + i % 2) * PLANE, larger(top + bias[i], 0.f));
  }
}

extern "C" __global__ void __launch_bounds__(256, 1)
convolve(const float* __restrict__ x, const char* __restrict__ packed, const float* __restrict__ zeros,
         const float* __restrict__ biases, float* __restrict__ out) {
  extern __shared__ __align__(128) float shared[];
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), lane = threadIdx.x % 32;
  const u32 weights = shared_address(shared), weights_barrier = weights + WEIGHT_BYTES + 2 * GROUP_FLOATS * 4;

  // The rows of the output, numbered through all images, are cut into one strip for each warpgroup.
  const auto strip_start = [](int strip) { return int(strip * x_dim0 * OUT_HEIGHT / (2 * BLOCKS)); };
  const auto slot_of = [](int output) { return output / OUT_HEIGHT * IMAGE_SLOTS + output % OUT_HEIGHT * 2; };
  const int strip = 2 * blockIdx.x + group, first = slot_of(strip_start(strip));
  const Ring ring{shared + WEIGHT_BYTES / 4 + group * GROUP_FLOATS, weights_barrier + 8 + group * 8 * u32(SLOTS), first,
                  slot_of(strip_start(strip + 1) - 1) + 5 - first};

  if (threadIdx.x <= 2 * SLOTS) barrier_init(weights_barrier + 8 * threadIdx.x, threadIdx.x == 0 ? 1 : 4);
  if (const int gap = threadIdx.x % 128; gap < 14 * SLOTS)
    *reinterpret_cast<float4*>(ring.slot(gap / 14) + min(gap % 14 * PITCH, SLOT_FLOATS - 4)) = float4{};
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 255) {
    barrier_expect(weights_barrier, WEIGHT_BYTES);
    for (int i = 0; i < STEPS; i++) {  // blocks start at different steps, so as not to queue at the same lines of L2
      const int offset = (i + blockIdx.x) % u32(STEPS) * STEP_BYTES;
      bulk_copy(weights + offset, packed + blockIdx.y * WEIGHT_BYTES + offset, STEP_BYTES, weights_barrier);
    }
  }
  for (int index = 0; index < SLOTS; index++) ring.fetch(index, x, zeros);

  float bias[FILTERS / 4], d[48] = {}, columns[48] = {};
#pragma unroll
  for (int i = 0; i < FILTERS / 4; i++) bias[i] = biases[blockIdx.y * FILTERS + i / 2 * 8 + lane % 4 * 2 + i % 2];
  // Warps overlap by one pair, so that pooling never looks into another warp.
  const int pair = threadIdx.x / 32 % 4 * 7 + swap_low_bits(lane / 4);
  barrier_wait(weights_barrier, 0);
  ring.wait(0);
  ring.wait(1);

#pragma unroll 1
  for (int index = 0; index + 2 < ring.count; index++) {
    const int image = (first + index) / IMAGE_SLOTS, row = (first + index) % IMAGE_SLOTS;
    if (row >= ROWS) {  // between two images
      ring.wait(index + 2);
      sync_group(group);
      ring.fetch(index + SLOTS, x, zeros);
      continue;
    }
    start_row(d, ring, index, min(pair, (WIDTH - 1) / 8), weights);
    wgmma_wait<0>();
    pin(d);
    sync_group(group);
    ring.fetch(index + SLOTS, x, zeros);

    float* to = out + (image * out_dim1 + blockIdx.y * FILTERS) * PLANE;
#pragma unroll
    for (int i = 0; i < 48; i++) columns[i] = larger(columns[i], d[i]);
    if (row % 2 == 1) continue;
    // An even row closes one window and opens the next.
    if (index > 0 && row > 0) store_row(to + (row / 2 - 1) * OUT_WIDTH, columns, bias, pair);
#pragma unroll
    for (int i = 0; i < 48; i++) columns[i] = d[i];
  }
}
