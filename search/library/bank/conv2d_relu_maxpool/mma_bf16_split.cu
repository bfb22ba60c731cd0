// idea: Implicit GEMM on mma.sync, pooled in registers, each operand split into two bf16 parts and three products
//   added. That keeps fp32's range and 16 of its 24 bits: inside the fp32 limit, with about ten times cuDNN's error.
// category: precision
// precision: fp32
/* plan
requires = [
  "conv1_weight_dim1 == x_dim1", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11",
  "out_dim2 == (x_dim2 - 15) // 8 + 1", "out_dim3 == (x_dim3 - 15) // 8 + 1",
  "x_dim1 == 3", "x_dim3 % 4 == 0", "x_dim3 <= 224", "x_dim2 <= 65536", "out_dim1 % FILTERS == 0",
]
tune = { AHEAD = [12, 8, 4] }

[define]
FILTERS = 96
STEPS = 23
SLICES = "out_dim1 // FILTERS"
IMAGE_TILES = "out_dim2 + 1"
BLOCKS = "min(cdiv(2 * SM_COUNT, SLICES), x_dim0 * IMAGE_TILES)"

[workspace]
packed = { dtype = "int32", shape = ["SLICES", "STEPS", "FILTERS", 16] }

[[launch]]
kernel = "pack_weights"
grid = ["STEPS", "SLICES"]
block = ["4 * FILTERS"]
args = ["conv1_weight", "packed"]

[[launch]]
kernel = "convolve"
grid = ["BLOCKS", "SLICES"]
block = [128]
args = ["x", "packed", "conv1_bias", "out"]
*/
// The order of K is free, and is chosen for wide loads. A lane holds two neighbouring pixels, whose windows overlap in
// all but four columns, and the four lanes of a quad take four different lines, where line = 3 * tap row + channel.
// So a lane sees 92 values for each pixel: 8 lines of 11 taps, 3 taps of the 33rd line, and a zero.
using u32 = unsigned;
constexpr int HEIGHT = x_dim2, WIDTH = x_dim3, OUT_HEIGHT = out_dim2, OUT_WIDTH = out_dim3;
constexpr int PLANE = OUT_HEIGHT * OUT_WIDTH;
constexpr int LINES = 15 * 3, PITCH = WIDTH + 4;  // four zeros between the lines are the padding of both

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

extern "C" __global__ void pack_weights(const float* __restrict__ weight, uint4* packed) {
  const int step = blockIdx.x, filter = blockIdx.y * FILTERS + threadIdx.x / 4, lane = threadIdx.x % 4;
  float w[4];
#pragma unroll
  for (int i = 0; i < 4; i++) w[i] = weight_at(weight, filter, lane, 4 * step + i);
  u32 words[4];
  split(w[0], w[1], words[0], words[2]);
  split(w[2], w[3], words[1], words[3]);
  packed[(blockIdx.y * STEPS + step) * 4 * FILTERS + threadIdx.x] = make_uint4(words[0], words[1], words[2], words[3]);
}

__device__ __forceinline__ void mma(float (&d)[4], const uint4& a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// A step is four values of each pixel: a fragment of high parts and one of low parts.
__device__ __forceinline__ void to_fragments(uint4 (&a)[2], const float* left, const float* right) {
  split(left[0], left[1], a[0].x, a[1].x);
  split(right[0], right[1], a[0].y, a[1].y);
  split(left[2], left[3], a[0].z, a[1].z);
  split(right[2], right[3], a[0].w, a[1].w);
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
    // Adding zero gives each pixel its own copy. Fragments that share a register are put together again for every mma.
#pragma unroll
    for (int i = 0; i < 11; i++) {
      left[11 * group + i] = i < 4 ? taps[i] : taps[i] + 0.f;
      right[11 * group + i] = taps[i + 4];
    }
  }
};

// Which of a warp's eight pairs of pixels a quad takes, and the reverse. Neighbouring quads read 64 bytes apart and
// their lines 16 bytes apart, which keeps 16-byte loads free of bank conflicts.
__device__ __forceinline__ int swap_low_bits(int quad) { return (quad & 4) | (quad & 1) << 1 | (quad & 2) >> 1; }

// Tile t of an image is rows 2t - 1 and 2t of the convolution: all that pooled row t - 1 needs beyond tile t - 1.
__device__ __forceinline__ void fetch_tile(float* lines, const float* x, int tile) {
  const int image = tile / int(IMAGE_TILES), top = tile % int(IMAGE_TILES) * 8 - 6;
  const int column = threadIdx.x % 64 * 4;
  if (column >= WIDTH) return;
  x += image * 3ll * HEIGHT * WIDTH + column;
  for (int line = threadIdx.x / 64; line < LINES; line += 2) {
    const int row = top + line / 3;
    const bool inside = row >= 0 && row < HEIGHT;  // copying no bytes fills with zeros
    const u32 to = __cvta_generic_to_shared(lines + line * PITCH + 4 + column);
    const float* from = x + (inside ? (line % 3 * HEIGHT + row) * WIDTH : 0);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(inside * 16) : "memory");
  }
}

// Not a read-only load: the compiler would start those so early that registers spill.
__device__ __forceinline__ uint4 load_weights(const uint4* from) {
  uint4 b;
  asm volatile("ld.global.ca.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(b.x), "=r"(b.y), "=r"(b.z), "=r"(b.w) : "l"(from));
  return b;
}

// A warp sums 16 pixels of both rows for all filters, asking for weights AHEAD fragments before their use.
__device__ __forceinline__ void multiply_tile(float (&d)[2][12][4], const float* window, const uint4* weights) {
  Values values[2];
  uint4 b[STEPS * 12];
#pragma unroll
  for (int i = 0; i < AHEAD; i++) b[i] = load_weights(weights + i * 32);
#pragma unroll
  for (int step = 0; step < STEPS; step++) {
    __syncwarp();  // or the compiler keeps the lines that both rows read in registers, and spills
    uint4 a[2][2];
    const int group = (4 * step + 3) / 11;
#pragma unroll
    for (int row = 0; row < 2; row++) {
      if (11 * group >= 4 * step) values[row].load(group, window + (12 * row + 4 * group) * PITCH);
      to_fragments(a[row], values[row].left + 4 * step, values[row].right + 4 * step);
    }
#pragma unroll
    for (int n = 0; n < 12; n++) {
      const int i = step * 12 + n;
      if (i + AHEAD < STEPS * 12) b[i + AHEAD] = load_weights(weights + (i + AHEAD) * 32);
      for (int row = 0; row < 2; row++) mma(d[row][n], a[row][1], b[i].x, b[i].y);
      for (int row = 0; row < 2; row++) mma(d[row][n], a[row][0], b[i].z, b[i].w);
      for (int row = 0; row < 2; row++) mma(d[row][n], a[row][0], b[i].x, b[i].y);
    }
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

extern "C" __global__ void __launch_bounds__(128, 2)
convolve(const float* __restrict__ x, const uint4* __restrict__ packed, const float* __restrict__ biases,
         float* __restrict__ out) {
  __shared__ __align__(16) float lines[LINES * PITCH + 8], bias[FILTERS];
  const int lane = threadIdx.x % 32;
  // Warps overlap by one pair, so that pooling never looks into another warp.
  const int in_warp = swap_low_bits(lane / 4), pair = threadIdx.x / 32 * 7 + in_warp;
  const int neighbour = swap_low_bits((in_warp + 1) % 8) * 4 + lane % 4;
  const float* window = lines + 8 * min(pair, (WIDTH - 1) / 8) + 2;
  if (threadIdx.x <= LINES + 1)
    *reinterpret_cast<float4*>(lines + min(int(threadIdx.x) * PITCH, LINES * PITCH + 4)) = float4{};
  if (threadIdx.x < FILTERS) bias[threadIdx.x] = biases[blockIdx.y * FILTERS + threadIdx.x];

  const int first = blockIdx.x * x_dim0 * IMAGE_TILES / BLOCKS;
  const int end = (blockIdx.x + 1) * x_dim0 * IMAGE_TILES / BLOCKS;
  int tile = first - (first % int(IMAGE_TILES) > 0);  // the tile before the first is needed for its lower row
  float above[FILTERS / 4] = {};                      // that row, already pooled across
  fetch_tile(lines, x, tile);
#pragma unroll 1
  for (; tile < end; tile++) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    float d[2][12][4] = {};
    multiply_tile(d, window, packed + blockIdx.y * STEPS * 4 * FILTERS + lane);
    __syncthreads();
    if (tile + 1 < end) fetch_tile(lines, x, tile + 1);

    const int image = tile / int(IMAGE_TILES), row = tile % int(IMAGE_TILES) - 1;
    const bool stores = tile >= first && row >= 0 && in_warp < 7 && pair < OUT_WIDTH;
    float* to = out + (image * out_dim1 + blockIdx.y * FILTERS + lane % 4 * 2) * PLANE + row * OUT_WIDTH + pair;
#pragma unroll
    for (int i = 0; i < FILTERS / 4; i++) {
      const int filter = i / 2 * 8 + i % 2;
      float across[2];  // a pooled pixel takes a pair and the first of the next pair
      for (int r = 0; r < 2; r++) {
        const float left = d[r][i / 2][i % 2], right = d[r][i / 2][i % 2 + 2];
        across[r] = larger(larger(left, right), __shfl_sync(~0u, left, neighbour));
      }
      const float top = larger(above[i], larger(across[0], across[1]));
      store_if(stores, to + filter * PLANE, larger(top + bias[filter + lane % 4 * 2], 0.f));
      above[i] = across[1];
    }
  }
}
