// idea: One sample at a time is spread over the registers of the whole GPU, so x is read only once. Blocks swap moments
//   through a mailbox. Weights stay in shared memory as far as 96 KB goes; the rest and the bias come back from L2.
// category: parallelism
// precision: fp32
/* plan
requires = ["ln_weight_numel % 4 == 0", "VECTORS <= 20"]
tune = { PREFETCH = [0, 4], AHEAD = [4, 2] }

[define]
THREADS = 512
SAMPLES = "x_numel // ln_weight_numel"
VECTORS = "cdiv(ln_weight_numel, 4 * THREADS * SM_COUNT)"
BLOCKS = "cdiv(ln_weight_numel, 4 * THREADS * VECTORS)"
IN_SHARED = "min(VECTORS, 12)"

[workspace]
mail = { dtype = "int64", shape = ["SAMPLES", "BLOCKS", 2], zero = true }

[[launch]]
kernel = "layernorm"
grid = ["BLOCKS"]
block = ["THREADS"]
shared = "IN_SHARED * THREADS * 16"
cooperative = true
args = ["x", "ln_weight", "ln_bias", "mail", "out"]
*/
using u64 = unsigned long long;
constexpr int ROW = ln_weight_numel / 4, WARPS = THREADS / 32, POLLING_WARPS = (BLOCKS + 31) / 32;
constexpr double EPSILON = 1e-5;

// Loads and stores are volatile so that they stay in the order written, which bounds the registers in flight.
__device__ __forceinline__ float4 load_once(const float4* from) {
  float4 v;
  asm volatile("ld.global.cs.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(from));
  return v;
}

__device__ __forceinline__ float4 load_again(const float4* from) {
  float4 v;
  asm volatile("ld.global.cg.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(from));
  return v;
}

__device__ __forceinline__ void store_once(float4* to, float4 v) {
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}

__device__ __forceinline__ void copy_async(float4* to, const float4* from) {
  const unsigned address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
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

// The lowest bit of each word says that it has been written, so the data is its own flag and needs no fence.
__device__ __forceinline__ void post(u64* box, double2 moments) {
  const u64 sum = __double_as_longlong(moments.x) | 1, squares = __double_as_longlong(moments.y) | 1;
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(box), "l"(sum), "l"(squares) : "memory");
}

__device__ __forceinline__ double2 collect(const u64* box) {
  u64 sum, squares;
  do asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];" : "=l"(sum), "=l"(squares) : "l"(box) : "memory");
  while (!(sum & squares & 1));
  return make_double2(__longlong_as_double(sum), __longlong_as_double(squares));
}

// The whole sample's moments, from every thread's. `boxes` has one box for each block.
__device__ __forceinline__ double2 add_grid(double2 moments, u64* boxes) {
  __shared__ double2 of_warp[WARPS], of_blocks[POLLING_WARPS];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  moments = add_lanes<32>(moments);
  if (lane == 0) of_warp[warp] = moments;
  __syncthreads();
  if (warp == 0) {
    moments = add_lanes<WARPS>(of_warp[lane % WARPS]);
    if (lane == 0) post(boxes + 2 * blockIdx.x, moments);
  }
  if (warp < POLLING_WARPS) {
    moments = add_lanes<32>(threadIdx.x < BLOCKS ? collect(boxes + 2 * threadIdx.x) : make_double2(0., 0.));
    if (lane == 0) of_blocks[warp] = moments;
  }
  __syncthreads();
  moments = of_blocks[0];
#pragma unroll
  for (int i = 1; i < POLLING_WARPS; i++) moments = {moments.x + of_blocks[i].x, moments.y + of_blocks[i].y};
  return moments;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
layernorm(const float4* __restrict__ x, const float4* __restrict__ weight, const float4* __restrict__ bias, u64* mail,
          float4* __restrict__ out) {
  extern __shared__ float4 shared[];
  const int column = blockIdx.x * int(THREADS * VECTORS) + threadIdx.x;
  const auto has = [&](int i) { return ROW == BLOCKS * THREADS * VECTORS || column + i * THREADS < ROW; };
  x += column;
  out += column;

  float4 v[VECTORS] = {};
#pragma unroll
  for (int i = 0; i < VECTORS; i++)
    if (has(i)) v[i] = load_once(x + i * THREADS);

  float4* slots = shared + threadIdx.x;  // this thread's own, so they need no barrier
#pragma unroll
  for (int i = 0; i < IN_SHARED; i++)
    if (has(i)) copy_async(slots + i * THREADS, weight + column + i * THREADS);

#pragma unroll 1
  for (int sample = 0; sample < SAMPLES; sample++, x += ROW, out += ROW) {
    const bool more = sample + 1 < SAMPLES;
    // The start of the next sample travels to L2 while the blocks wait for each other.
#pragma unroll
    for (int i = 0; i < PREFETCH; i++)
      if (more && i < VECTORS && has(i) && threadIdx.x % 2 == 0)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(x + ROW + i * THREADS));

    // What is not on the SM is asked for AHEAD vectors before its use.
    float4 weights[VECTORS], biases[VECTORS];
    const auto fetch = [&](int i) {
      if (i >= VECTORS || !has(i)) return;
      if (i >= IN_SHARED) weights[i] = load_again(weight + column + i * THREADS);
      biases[i] = load_again(bias + column + i * THREADS);
    };
#pragma unroll
    for (int i = 0; i < AHEAD; i++) fetch(i);

    // Summing about a value near the mean keeps fp32 exact enough, however far the data lies from zero.
    const float centre = 0.25f * ((v[0].x + v[0].y) + (v[0].z + v[0].w));
    float sum = 0.f, squares = 0.f;
    int count = 0;
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      if (!has(i)) continue;
      const float a = v[i].x - centre, b = v[i].y - centre, c = v[i].z - centre, d = v[i].w - centre;
      sum += (a + b) + (c + d);
      squares += fmaf(a, a, b * b) + fmaf(c, c, d * d);
      count += 4;
    }
    const double total = double(centre) * count + sum;
    const double2 moments = add_grid({total, squares + centre * (total + sum)}, mail + 2 * BLOCKS * sample);
    const double mean = moments.x * (0.25 / ROW), variance = moments.y * (0.25 / ROW) - mean * mean;
    const float scale = __frsqrt_rn(float((variance < 0. ? 0. : variance) + EPSILON));
    const float rounded_mean = mean, shift = float(rounded_mean - mean) * scale;
    const auto normalise = [&](float value, float w, float b) {
      return fmaf(fmaf(value - rounded_mean, scale, shift), w, b);
    };

    asm volatile("cp.async.wait_all;" ::: "memory");
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      if (!has(i)) continue;
      const float4 w = i < IN_SHARED ? slots[i * THREADS] : weights[i], b = biases[i];
      store_once(out + i * THREADS, make_float4(normalise(v[i].x, w.x, b.x), normalise(v[i].y, w.y, b.y),
                                                normalise(v[i].z, w.z, b.z), normalise(v[i].w, w.w, b.w)));
      fetch(i + AHEAD);
      if (more) v[i] = load_once(x + ROW + i * THREADS);
    }
  }
}
