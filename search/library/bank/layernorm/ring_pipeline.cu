// idea: x streams once through a ring in shared memory, where it is measured over a sample ahead of being normalised,
//   so loads and stores go on while the blocks swap moments. Weight and bias stay on the SM as far as they fit.
// category: asynchrony
// precision: fp32
/* plan
arch = ["sm_90a"]
requires = ["ln_weight_numel % 4 == 0", "VECTORS <= 32", "LEAD >= min(2, VECTORS - 2)"]
tune = { SHARED_PARAMETERS = [0, 6], IN_FLIGHT = [6, 10] }

[define]
THREADS = 256
SAMPLES = "x_numel // ln_weight_numel"
VECTORS = "2 * cdiv(ln_weight_numel, 8 * THREADS * SM_COUNT)"
BLOCKS = "cdiv(ln_weight_numel, 4 * THREADS * VECTORS)"
IN_REGISTERS = "min(2 * VECTORS, 48)"
IN_SHARED = "min(2 * VECTORS - IN_REGISTERS, SHARED_PARAMETERS)"
LEAD = "min(VECTORS - 2, 56 - IN_SHARED - VECTORS - IN_FLIGHT)"
RING = "VECTORS + LEAD + IN_FLIGHT"

[workspace]
mail = { dtype = "int64", shape = ["SAMPLES", "BLOCKS", 2], zero = true }

[[launch]]
kernel = "layernorm"
grid = ["BLOCKS"]
block = ["THREADS"]
shared = "(RING + IN_SHARED) * THREADS * 16"
cooperative = true
args = ["x", "ln_weight", "ln_bias", "mail", "out"]
*/
// A thread owns VECTORS vectors of every sample and sees them as one stream. At each step it normalises two, measures
// the two VECTORS + LEAD further on, and asks for the two IN_FLIGHT beyond those. Its slots of shared memory are
// its own, so only the swap of moments needs barriers.
using u32 = unsigned;
using u64 = unsigned long long;
constexpr int ROW = ln_weight_numel / 4, WARPS = THREADS / 32, POLLING_WARPS = (BLOCKS + 31) / 32;
constexpr int MEASURE_AHEAD = VECTORS + LEAD, FETCH_AHEAD = MEASURE_AHEAD + IN_FLIGHT;
constexpr int RELOADED = 2 * VECTORS - IN_REGISTERS - IN_SHARED;  // biases that come from L2 for every sample
constexpr int RELOAD_AHEAD = 6;
constexpr u32 SLOT_BYTES = THREADS * 16;
constexpr double EPSILON = 1e-5;

// With only eight warps on an SM a branch costs too much, so accesses are predicated. What is used for the last time
// leaves L2 first, and makes room for the biases that will be read again.
__device__ __forceinline__ void fetch_last_time(bool wanted, u32 to, const float4* from) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global.L2::cache_hint [%1], [%2], 16, %3; }"
               ::"r"(int(wanted)), "r"(to), "l"(from), "l"(policy) : "memory");
}

__device__ __forceinline__ void store(bool wanted, float4* to, float4 v) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.cs.v4.f32 [%1], {%2, %3, %4, %5}; }"
               ::"r"(int(wanted)), "l"(to), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}

__device__ __forceinline__ float4 load_shared(u32 from) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(from));
  return v;
}

// Moments are the sum and the sum of squares. In float64, the variance survives their subtraction.
template <int LANES> __device__ __forceinline__ double2 add_lanes(double2 moments) {
#pragma unroll
  for (int step = LANES / 2; step; step >>= 1) {
    moments.x += __shfl_xor_sync(~0u, moments.x, step);
    moments.y += __shfl_xor_sync(~0u, moments.y, step);
  }
  return moments;
}

// Each block has a box for a sample's moments. The lowest bit of each word says that it has been written, so the data
// is its own flag and needs no fence.
__device__ __forceinline__ void post(u64* boxes, double2 moments) {
  __shared__ double2 of_warp[WARPS];
  moments = add_lanes<32>(moments);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = moments;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  moments = add_lanes<WARPS>(of_warp[threadIdx.x % WARPS]);
  const u64 sum = __double_as_longlong(moments.x) | 1, squares = __double_as_longlong(moments.y) | 1;
  if (threadIdx.x == 0)
    asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};"
                 ::"l"(boxes + 2 * blockIdx.x), "l"(sum), "l"(squares) : "memory");
}

struct Letter {
  u64 sum = 1, squares = 1;  // as good as zero, for the threads that have no box to look in

  __device__ void peek(const u64* boxes) {
    if (threadIdx.x < BLOCKS)
      asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                   : "=l"(sum), "=l"(squares) : "l"(boxes + 2 * threadIdx.x) : "memory");
  }
};

struct Statistics {
  float mean, scale, shift;  // shift makes up for the rounding of the mean

  __device__ float apply(float value, float w, float b) const { return fmaf(fmaf(value - mean, scale, shift), w, b); }
};

__device__ __forceinline__ Statistics collect(const u64* boxes, Letter letter) {
  __shared__ double2 of_blocks[POLLING_WARPS];
  if (threadIdx.x / 32 < POLLING_WARPS) {
    while (!(letter.sum & letter.squares & 1)) letter.peek(boxes);
    const double2 moments = add_lanes<32>({__longlong_as_double(letter.sum), __longlong_as_double(letter.squares)});
    if (threadIdx.x % 32 == 0) of_blocks[threadIdx.x / 32] = moments;
  }
  __syncthreads();
  double2 total = of_blocks[0];
#pragma unroll
  for (int i = 1; i < POLLING_WARPS; i++) total = {total.x + of_blocks[i].x, total.y + of_blocks[i].y};
  const double mean = total.x * (0.25 / ROW), variance = total.y * (0.25 / ROW) - mean * mean;
  const float scale = rsqrtf(float((variance < 0. ? 0. : variance) + EPSILON));
  return {float(mean), scale, float(float(mean) - mean) * scale};
}

// Summing about a value near the mean keeps fp32 exact enough, however far the data lies from zero.
struct Sums {
  float centre, sum, squares;

  __device__ void restart(float4 v) { *this = {0.25f * ((v.x + v.y) + (v.z + v.w)), 0.f, 0.f}; }

  __device__ void add(float4 v) {
    const float a = v.x - centre, b = v.y - centre, c = v.z - centre, d = v.w - centre;
    sum += (a + b) + (c + d);
    squares += fmaf(a, a, b * b) + fmaf(c, c, d * d);
  }

  __device__ double2 moments(int count) const {
    const double total = double(centre) * count + sum;
    return {total, squares + centre * (total + sum)};
  }
};

// The reloaded biases are spread evenly over the steps.
__device__ constexpr int reloaded_before(int i) { return i * RELOADED / VECTORS; }
__device__ constexpr bool is_reloaded(int i) { return reloaded_before(i + 1) > reloaded_before(i); }

extern "C" __global__ void __launch_bounds__(THREADS, 1)
layernorm(const float4* __restrict__ x, const float4* __restrict__ weight, const float4* __restrict__ bias, u64* mail,
          float4* __restrict__ out) {
  extern __shared__ float4 shared[];
  // The shuffle keeps the address in a register; otherwise the compiler works it out again at every step.
  const u32 ring = __shfl_sync(~0u, u32(__cvta_generic_to_shared(shared)), 0) + threadIdx.x * 16;
  const u32 slots = ring + RING * SLOT_BYTES;
  const int column = blockIdx.x * int(THREADS * VECTORS) + threadIdx.x;
  const auto owns = [&](int i) { return ROW == BLOCKS * THREADS * VECTORS || column + i % VECTORS * THREADS < ROW; };
  const auto exists = [&](int sample, int i) { return u32(sample + i / VECTORS) < SAMPLES && owns(i); };
  const auto offset = [](int i) { return i / VECTORS * ROW + i % VECTORS * THREADS; };

  // Weights, then biases: first in registers, then in shared memory.
  float4 registers[IN_REGISTERS] = {};
  const auto keep = [&](int at, const float4* from) {
    if (at < IN_REGISTERS) registers[at] = __ldcs(from);
    else fetch_last_time(true, slots + (at - IN_REGISTERS) * SLOT_BYTES, from);
  };
  const auto kept = [&](int at) {
    return at < IN_REGISTERS ? registers[at] : load_shared(slots + (at - IN_REGISTERS) * SLOT_BYTES);
  };
  weight += column;
  bias += column;
  int count = 0;
#pragma unroll
  for (int i = 0; i < VECTORS; i++) {
    if (!owns(i)) continue;
    count += 4;
    keep(i, weight + i * THREADS);
    if (!is_reloaded(i)) keep(VECTORS + i - reloaded_before(i), bias + i * THREADS);
  }

  // The rounds before sample 0 only fill the pipeline: what they work out from unwritten slots goes nowhere.
  constexpr int FIRST = -(FETCH_AHEAD + VECTORS - 1) / VECTORS;
  x += FIRST * (long long)ROW + column;
  out += FIRST * (long long)ROW + column;
  Sums sums = {};
  Statistics statistics = {};
  float4 reloaded[VECTORS] = {};  // only the few between their load and their use take up registers
  u32 oldest = ring, newest = ring + MEASURE_AHEAD * SLOT_BYTES;
#pragma unroll 1
  for (int sample = FIRST; sample < SAMPLES; sample++, x += ROW, out += ROW) {
    const bool swaps = u32(sample + 1) < SAMPLES;
    u64* boxes = mail + 2 * BLOCKS * (sample + 1);
    Letter letter;
#pragma unroll
    for (int step = 0; step < VECTORS; step += 2) {
      asm volatile("cp.async.wait_group %0;" ::"n"(int(IN_FLIGHT) / 2 - 1) : "memory");
      const float4 fresh[2] = {load_shared(newest), load_shared(newest + SLOT_BYTES)};
      const float4 old[2] = {load_shared(oldest), load_shared(oldest + SLOT_BYTES)};
      if ((step + LEAD) % VECTORS == 0) sums.restart(owns(0) ? fresh[0] : float4{});
#pragma unroll
      for (int i = step; i < step + 2; i++) {
        if (owns(i + LEAD)) sums.add(fresh[i % 2]);
        const float4 v = old[i % 2], w = kept(i);
        const float4 b = is_reloaded(i) ? reloaded[i] : kept(VECTORS + i - reloaded_before(i));
        store(exists(sample, i), out + offset(i),
              {statistics.apply(v.x, w.x, b.x), statistics.apply(v.y, w.y, b.y), statistics.apply(v.z, w.z, b.z),
               statistics.apply(v.w, w.w, b.w)});
      }
#pragma unroll
      for (int i = step; i < step + 2; i++) {
        fetch_last_time(exists(sample, i + FETCH_AHEAD), oldest + i % 2 * SLOT_BYTES, x + offset(i + FETCH_AHEAD));
        if (const int ahead = (i + RELOAD_AHEAD) % VECTORS; is_reloaded(ahead))
          reloaded[ahead] = exists(sample, i + RELOAD_AHEAD) ? __ldcg(bias + ahead * THREADS) : float4{};
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
      oldest = oldest + 2 * SLOT_BYTES == slots ? ring : oldest + 2 * SLOT_BYTES;
      newest = newest + 2 * SLOT_BYTES == slots ? ring : newest + 2 * SLOT_BYTES;

      if (swaps && step == VECTORS - 2 - LEAD) post(boxes, sums.moments(count));
      // An early look, so that collect need not wait for L2.
      if (swaps && step == VECTORS - 2 - (LEAD + 2) / 8 * 2) letter.peek(boxes);
    }
    if (swaps) statistics = collect(boxes, letter);
  }
}
