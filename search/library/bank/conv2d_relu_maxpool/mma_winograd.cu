// idea: Winograd F(2,3) down the rows of each stride phase saves a third of the products of an implicit GEMM on
//   mma.sync, pooled in registers. Operands are transformed in fp32, then split into two bf16 parts (16 bits kept).
// category: compute
// precision: fp32
/* plan
requires = [
  "conv1_weight_dim1 == x_dim1", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11",
  "out_dim2 == (x_dim2 - 15) // 8 + 1", "out_dim3 == (x_dim3 - 15) // 8 + 1",
  "x_dim1 == 3", "x_dim3 % 2 == 0", "x_dim3 <= 224", "x_dim2 <= 65536", "out_dim1 % FILTERS == 0",
]
tune = { STAGGER_NS = [0, 4000, 8000] }

[define]
FILTERS = 96
FRAGMENTS = 192
SLICES = "out_dim1 // FILTERS"
IMAGE_STRIPS = "out_dim2 + 1"
STRIPS = "x_dim0 * IMAGE_STRIPS"
BLOCKS = "min(cdiv(2 * SM_COUNT, SLICES), cdiv(STRIPS, 2))"
PIXEL_TILES = "cdiv(2 * out_dim3 + 1, 8)"
STRIP_BYTES = "(8 * PIXEL_TILES + 2) * 752"

[workspace]
packed = { dtype = "int32", shape = ["SLICES", 2, "FRAGMENTS", 32, 4] }

[[launch]]
kernel = "pack_weights"
grid = ["FRAGMENTS", "2 * SLICES"]
block = [128]
args = ["conv1_weight", "packed"]

[[launch]]
kernel = "convolve"
grid = ["BLOCKS", "SLICES"]
block = [128]
shared = "2 * STRIP_BYTES + FILTERS * 4 * PIXEL_TILES * 4"
args = ["x", "packed", "conv1_bias", "out"]
*/
// A strip is two rows of the convolution, and reads 15 rows of the input. Rows p, p + 4, ... of those are phase p, with
// inputs d0, d1, ... and taps g0, g1, ... The upper row is SUM + DIFF + UPPER and the lower one SUM - DIFF + LOWER:
//            phases 0 to 2                   phase 3
//   DIFF     (d2 - d1) (g0 - g1 + g2) / 2
//   SUM      (d1 + d2) (g0 + g1 + g2) / 2    d1 (g0 + g1)
//   UPPER    (d0 - d2) g0                    (d0 - d1) g0
//   LOWER    (d3 - d1) g2                    (d2 - d1) g1
// Each term is a GEMM of filters by pixels, along whose K value = phases * (3 * column + channel) + phase.
//
// In shared memory, record r of a strip holds the transformed columns 4r - 2 to 4r + 1, so pixel j reads records j to
// j + 2. A record is 23 chunks of eight high parts, 23 of low parts, and one that keeps the banks apart. DIFF has 36
// values: 32 lie in chunks 1 to 4, and chunk 0 gathers the last four of the two records before. Other terms have 48.
using u32 = unsigned;
enum Term { DIFF, SUM, UPPER, LOWER };
constexpr int HEIGHT = x_dim2, WIDTH = x_dim3, OUT_HEIGHT = out_dim2, OUT_WIDTH = out_dim3;
constexpr int PLANE = OUT_HEIGHT * OUT_WIDTH;
constexpr int NT = PIXEL_TILES, RECORDS = 8 * NT + 2;
constexpr int CHUNK = 16, LOW = 23 * CHUNK, RECORD = 47 * CHUNK;  // bytes
constexpr int AHEAD = 3;                                          // fragments of weights on their way

// A term is 2 * phases steps of K = 16, then a tail with the last column's last channel. For each 16 of a warp's 48
// filters, a step has a fragment of high parts and one of low parts, and the tail has one fragment of both.
__device__ constexpr int phases(int term) { return term == DIFF ? 3 : 4; }
__device__ constexpr int first_chunk(int term) { return term == DIFF ? 1 : 6 * term - 1; }
__device__ constexpr int first_fragment(int term) { return term == DIFF ? 0 : 51 * term - 12; }

// Where a step's two chunks lie, from the pixel's first record.
__device__ constexpr int step_offset(int term, int step) {
  if (term == DIFF) return step / 2 * RECORD + (2 * (step % 2) + (step < 4)) * CHUNK;
  return step / 3 * RECORD + (first_chunk(term) + 2 * (step % 3)) * CHUNK;
}

// Which value is the k-th of those chunks.
__device__ constexpr int step_value(int term, int step, int k) {
  if (term == DIFF && step == 4 && k < 4) return 32 + k;
  return 16 * step + k + (term == DIFF && step / 2 == 1 ? 4 : 0);
}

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

__device__ __forceinline__ float weight_value(const float* filter, int term, int value) {
  const int line = value / phases(term), phase = value % phases(term);
  if (line >= 33) return 0.f;
  const float* g = filter + line % 3 * 121 + phase * 11 + line / 3;
  const float g0 = g[0], g1 = g[44];
  if (phase == 3) return term == SUM ? g0 + g1 : term == UPPER ? g0 : g1;
  const float g2 = g[88];
  return term == DIFF ? (g0 + g2 - g1) / 2 : term == SUM ? (g0 + g2 + g1) / 2 : term == UPPER ? g0 : g2;
}

extern "C" __global__ void pack_weights(const float* __restrict__ weight, u32* packed) {
  const int term = (blockIdx.x + 12) / 51, index = blockIdx.x - first_fragment(term), step = index / 6;
  const int lane = threadIdx.x / 4;
  const bool tail = step == 2 * phases(term);
  const int i = threadIdx.x % 4;  // which register of the lane's fragment
  const int filter = blockIdx.y * 48 + (tail ? index % 6 : index % 6 / 2) * 16 + i % 2 * 8 + lane / 4;
  const int k = i / 2 * 8 + lane % 4 * 2, value = tail ? 16 * step + k % 4 : step_value(term, step, k);
  const float* taps = weight + filter * 363;
  u32 high, low;
  split(weight_value(taps, term, value), weight_value(taps, term, value + 1), high, low);
  packed[(blockIdx.y * FRAGMENTS + blockIdx.x) * 128 + threadIdx.x] = (tail ? i / 2 : index % 2) ? low : high;
}

// Strip s of an image is rows 2s - 1 and 2s of the convolution: all that pooled row s - 1 needs beyond strip s - 1.
__device__ __forceinline__ int top_row(int strip) { return strip % int(IMAGE_STRIPS) * 8 - 6; }
__device__ __forceinline__ const float* image_of(const float* x, int strip) {
  return x + strip / int(IMAGE_STRIPS) * (3ll * HEIGHT * WIDTH);
}

// Two floats, or zeros if they are padding.
__device__ __forceinline__ void load_if(bool wanted, const float* from, float& first, float& second) {
  first = second = 0.f;
  asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %2, 0; @wanted ld.global.v2.f32 {%0, %1}, [%3]; }"
               : "+f"(first), "+f"(second) : "r"(int(wanted)), "l"(from));
}

// The input of one record, by row, channel and column.
struct Patch {
  float at[15][3][4];

  __device__ __forceinline__ void load(const float* x, int strip, bool exists, int record) {
    const int top = top_row(strip), column = 4 * record;
    const bool left = exists && column > 0 && column <= WIDTH, right = exists && column < WIDTH;
    x = image_of(x, strip) + (top * WIDTH + column);
#pragma unroll
    for (int row = 0; row < 15; row++) {
      const bool inside = u32(top + row) < HEIGHT;
#pragma unroll
      for (int channel = 0; channel < 3; channel++) {
        const float* from = x + (channel * HEIGHT + row) * WIDTH;
        load_if(inside && left, from - 2, at[row][channel][0], at[row][channel][1]);
        load_if(inside && right, from, at[row][channel][2], at[row][channel][3]);
      }
    }
  }

  __device__ __forceinline__ float value(int term, int index) const {
    const int line = index / phases(term), phase = index % phases(term);
    const auto d = [&](int i) { return at[phase + 4 * i][line % 3][line / 3]; };
    if (phase == 3) return term == SUM ? d(1) : term == UPPER ? d(0) - d(1) : d(2) - d(1);
    return term == DIFF ? d(2) - d(1) : term == SUM ? d(1) + d(2) : term == UPPER ? d(0) - d(2) : d(3) - d(1);
  }

  __device__ __forceinline__ void split_four(int term, int index, u32* high, u32* low) const {
    split(value(term, index), value(term, index + 1), high[0], low[0]);
    split(value(term, index + 2), value(term, index + 3), high[1], low[1]);
  }

  __device__ __forceinline__ void store(char* records, int record) const {
    char* to = records + record * RECORD;
    u32 high[4], low[4];
#pragma unroll
    for (int chunk = 1; chunk < 23; chunk++) {
      const int term = (chunk + 1) / 6, index = 8 * (chunk - first_chunk(term));
      split_four(term, index, high, low);
      split_four(term, index + 4, high + 2, low + 2);
      *reinterpret_cast<uint4*>(to + chunk * CHUNK) = make_uint4(high[0], high[1], high[2], high[3]);
      *reinterpret_cast<uint4*>(to + chunk * CHUNK + LOW) = make_uint4(low[0], low[1], low[2], low[3]);
    }
    split_four(DIFF, 32, high, low);
#pragma unroll
    for (int later = 1; later <= 2; later++) {
      if (record + later >= RECORDS) break;
      char* slot = to + later * RECORD + (2 - later) * 8;
      *reinterpret_cast<uint2*>(slot) = make_uint2(high[0], high[1]);
      *reinterpret_cast<uint2*>(slot + LOW) = make_uint2(low[0], low[1]);
    }
  }
};

// 64 threads ask L2 for a strip's input.
__device__ __forceinline__ void prefetch(const float* x, int strip, int thread) {
  x = image_of(x, strip);
#pragma unroll
  for (int i = 0; i < 15 * WIDTH; i += 64 * 32) {
    const int offset = i + thread * 32, at = top_row(strip) * WIDTH + offset;
    if (offset >= 15 * WIDTH || u32(at) >= HEIGHT * WIDTH) continue;
#pragma unroll
    for (int channel = 0; channel < 3; channel++)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(x + channel * HEIGHT * WIDTH + at));
  }
}

__device__ __forceinline__ void mma(float (&d)[4], const uint4& a, u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ __forceinline__ uint4 load_matrices(u32 from) {
  uint4 b;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(b.x), "=r"(b.y), "=r"(b.z), "=r"(b.w) : "r"(from) : "memory");
  return b;
}

// A warp's fragments of weights, taken in order. Only those between their load and their use take up registers.
struct Weights {
  const uint4* from;
  uint4 a[FRAGMENTS];

  // Not a read-only load: the compiler would start those so early that registers spill.
  __device__ __forceinline__ void request(int i) {
    asm volatile("ld.global.ca.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a[i].x), "=r"(a[i].y), "=r"(a[i].z), "=r"(a[i].w) : "l"(from + i * 32));
  }

  __device__ __forceinline__ uint4 take(int i) {
    if (i + AHEAD < FRAGMENTS) request(i + AHEAD);
    return a[i];
  }
};

// The pixel in a column of mma tile n. A lane ends up with 2 * NT neighbouring pixels, and pools them by itself.
__device__ constexpr int pixel(int n, int column) { return column / 2 * 2 * NT + 2 * n + column % 2; }

using Row = float[3][NT][4];  // 48 filters by 8 * NT pixels

template <int TERM>
__device__ __forceinline__ void add_term(Row& d, Weights& weights, const char* records, int lane) {
  constexpr int STEPS = 2 * phases(TERM), FIRST = first_fragment(TERM);
  const u32 rows = __cvta_generic_to_shared(records) + pixel(0, lane % 8) * RECORD + lane / 8 % 2 * CHUNK +
                   lane / 16 * LOW;
#pragma unroll
  for (int step = 0; step < STEPS; step++) {
    __syncwarp();  // or the compiler shares loads between steps, and spills
    uint4 b[NT];  // x and y are high parts, z and w low parts
#pragma unroll
    for (int n = 0; n < NT; n++) b[n] = load_matrices(rows + pixel(n, 0) * RECORD + step_offset(TERM, step));
#pragma unroll
    for (int m = 0; m < 3; m++) {
      const uint4 high = weights.take(FIRST + 6 * step + 2 * m);
#pragma unroll
      for (int n = 0; n < NT; n++) mma(d[m][n], high, b[n].z, b[n].w);
#pragma unroll
      for (int n = 0; n < NT; n++) mma(d[m][n], high, b[n].x, b[n].y);
      const uint4 low = weights.take(FIRST + 6 * step + 2 * m + 1);
#pragma unroll
      for (int n = 0; n < NT; n++) mma(d[m][n], low, b[n].x, b[n].y);
    }
  }

  // The tail's four values fit one mma: (high, low, high, low) parts meet the weights' (high, high, low, low).
  const char* tail = records + (pixel(0, lane / 4) + 2) * RECORD + (first_chunk(TERM) + phases(TERM)) * CHUNK +
                     lane % 2 * 4 + lane / 2 % 2 * LOW;
  const u32 mask = TERM == DIFF && lane % 2 ? 0xffff : ~0u;  // DIFF has three; a zero weight would spread a NaN
  u32 b[NT];
#pragma unroll
  for (int n = 0; n < NT; n++) b[n] = *reinterpret_cast<const u32*>(tail + pixel(n, 0) * RECORD) & mask;
#pragma unroll
  for (int m = 0; m < 3; m++) {
    const uint4 both = weights.take(FIRST + 6 * STEPS + m);
#pragma unroll
    for (int n = 0; n < NT; n++) mma(d[m][n], both, b[n], b[n]);
  }
}

// Both rows start as zeros. They first gather SUM and DIFF, so the four terms need only two sets of sums.
__device__ __forceinline__ void multiply(Row& upper, Row& lower, Weights& weights, const char* records, int lane) {
  add_term<DIFF>(lower, weights, records, lane);
  add_term<SUM>(upper, weights, records, lane);
#pragma unroll
  for (int i = 0; i < 3 * NT * 4; i++) {
    float &u = upper[i / 4 / NT][i / 4 % NT][i % 4], &l = lower[i / 4 / NT][i / 4 % NT][i % 4];
    const float sum = u, diff = l;
    u = sum + diff;
    l = sum - diff;
  }
  add_term<UPPER>(upper, weights, records, lane);
  add_term<LOWER>(lower, weights, records, lane);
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

// Entry [f][n] is filter 8f + lane / 4 at pooled pixel NT * (lane % 4) + n.
using Pooled = float[6][NT];

__device__ __forceinline__ void pool_across(Pooled& pooled, const Row& row) {
#pragma unroll
  for (int f = 0; f < 6; f++) {
    const int m = f / 2, i = f % 2 * 2;
    float after = __shfl_down_sync(~0u, row[m][0][i], 1);
#pragma unroll
    for (int n = NT - 1; n >= 0; n--) {
      pooled[f][n] = larger(larger(row[m][n][i], row[m][n][i + 1]), after);
      after = row[m][n][i];
    }
  }
}

// Takes in the lower row of the strip before, and leaves this strip's in its place.
__device__ __forceinline__ void pass_on(float* carried, Pooled& top, const Pooled& bottom) {
#pragma unroll
  for (int i = 0; i < 6 * NT; i++) {
    top[i / NT][i % NT] = larger(top[i / NT][i % NT], carried[64 * i]);
    carried[64 * i] = bottom[i / NT][i % NT];
  }
}

// Each half of a block takes a strip: a thread transforms one record, and then a warp sums 48 filters.
extern "C" __global__ void __launch_bounds__(128, 2)
convolve(const float* __restrict__ x, const uint4* __restrict__ packed, const float* __restrict__ biases,
         float* __restrict__ out) {
  extern __shared__ __align__(16) char memory[];
  const int half = threadIdx.x / 64, thread = threadIdx.x % 64, lane = threadIdx.x % 32;
  const int group = 2 * blockIdx.y + thread / 32;  // of 48 filters
  char* records = memory + half * STRIP_BYTES;
  float* staged = reinterpret_cast<float*>(records) + thread / 32 * 48 * 4 * NT;  // results reuse the records' memory
  float* carried = reinterpret_cast<float*>(memory + 2 * STRIP_BYTES) + thread;
  if (half == 0)
    for (int i = 0; i < 6 * NT; i++) carried[64 * i] = 0.f;

  const int first = blockIdx.x * STRIPS / BLOCKS, end = (blockIdx.x + 1) * STRIPS / BLOCKS;
  const int start = first - (first % int(IMAGE_STRIPS) > 0);  // the strip before the first is needed for its lower row
  Patch patch;
  patch.load(x, start + half, start + half < end, thread);
  // An SM's second block starts late, so that one of the two multiplies while the other moves data.
  if (STAGGER_NS > 0 && blockIdx.y * BLOCKS + blockIdx.x >= SM_COUNT) __nanosleep(STAGGER_NS);
#pragma unroll 1
  for (int base = start; base < end; base += 2) {
    const int strip = base + half, next = strip + 2;
    if (thread < RECORDS) patch.store(records, thread);
    Weights weights;
    weights.from = packed + group * FRAGMENTS * 32 + lane;
#pragma unroll
    for (int i = 0; i < AHEAD; i++) weights.request(i);
    if (next < end) prefetch(x, next, thread);
    __syncthreads();
    Row upper = {}, lower = {};
    multiply(upper, lower, weights, records, lane);

    Pooled top, bottom;
    pool_across(top, upper);
    pool_across(bottom, lower);
    if (half == 0) pass_on(carried, top, bottom);
    __syncthreads();
    if (half == 1) pass_on(carried, top, bottom);
#pragma unroll
    for (int f = 0; f < 6; f++) {
      const float bias = biases[48 * group + 8 * f + lane / 4];
#pragma unroll
      for (int n = 0; n < NT; n++)
        staged[(32 * f + lane) * NT + n] = larger(larger(top[f][n], bottom[f][n]) + bias, 0.f);
    }
    __syncwarp();
    patch.load(x, next, next < end, thread);

    const int image = strip / int(IMAGE_STRIPS), row = strip % int(IMAGE_STRIPS) - 1;
    const bool stores = strip >= first && strip < end && row >= 0 && lane < OUT_WIDTH;
    float* to = out + (image * out_dim1 + 48 * group) * PLANE + row * OUT_WIDTH + lane;
    const float* from = staged + min(lane, OUT_WIDTH - 1);
#pragma unroll
    for (int filter = 0; filter < 48; filter++) store_if(stores, to + filter * PLANE, from[filter * 4 * NT]);
    __syncthreads();
  }
}
