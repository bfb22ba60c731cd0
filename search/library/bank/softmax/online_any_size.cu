// idea: Online softmax for any size: one pass keeps a running maximum and sum, and a second walks the row backwards, so
//   that it starts with what the cache still holds. A row gets as many threads as its length can keep busy.
// category: compute
// precision: fp32
/* plan
tune = { MAX_THREADS = [1024, 512], UNROLL = [8, 4] }

[define]
WIDTH = "x_dim1 % 4 == 0 and 4 or 1"
THREADS = "min(MAX_THREADS, 32 * cdiv(x_dim1, 32 * WIDTH * UNROLL))"

[[launch]]
kernel = "softmax"
grid = ["x_dim0"]
block = ["THREADS"]
args = ["x", "out"]
*/
constexpr long long ROW = x_dim1 / WIDTH, STEP = THREADS * UNROLL;
constexpr float LOWEST = -3.4028235e38f;  // finite, so that a part that holds only -inf sums to 0 and not to NaN

struct alignas(4 * WIDTH) Vector {
  float at[WIDTH];
};

struct Running {
  float top = LOWEST, sum = 0.f;  // sum is that of exp(x - top)

  __device__ void raise(float to) {
    sum *= __expf(top - to);
    top = to;
  }

  __device__ void merge_warp() {
    float highest = top;
    for (int step = 16; step; step >>= 1) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, step));
    raise(highest);
    for (int step = 16; step; step >>= 1) sum += __shfl_xor_sync(~0u, sum, step);
  }
};

// All of a step's loads are in flight before the first is used. Past the row's end it gives -inf, which adds nothing.
__device__ __forceinline__ void load_step(Vector (&v)[UNROLL], const Vector* row, long long first) {
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    for (float& value : v[i].at) value = __int_as_float(0xff800000);
    if (ROW % STEP == 0 || first + i * THREADS < ROW) v[i] = row[first + i * THREADS];
  }
}

__device__ __forceinline__ void store_streaming(Vector* to, const Vector& v) {
  if constexpr (WIDTH == 4) __stcs(reinterpret_cast<float4*>(to), reinterpret_cast<const float4&>(v));
  else __stcs(to->at, v.at[0]);
}

extern "C" __global__ void __launch_bounds__(THREADS) softmax(const Vector* __restrict__ x, Vector* __restrict__ out) {
  __shared__ float2 parts[THREADS / 32];
  x += blockIdx.x * ROW;
  out += blockIdx.x * ROW;
  const int lane = threadIdx.x % 32;
  Vector v[UNROLL];
  Running running;
  long long start = 0;
  for (;; start += STEP) {
    load_step(v, x, start + threadIdx.x);
    float top = running.top, sum = 0.f;
    for (const Vector& vector : v)
      for (float value : vector.at) top = fmaxf(top, value);
    for (const Vector& vector : v)
      for (float value : vector.at) sum += __expf(value - top);
    running.raise(top);
    running.sum += sum;
    if (start + STEP >= ROW) break;
  }

  running.merge_warp();
  if (lane == 0) parts[threadIdx.x / 32] = make_float2(running.top, running.sum);
  __syncthreads();
  running = lane < THREADS / 32 ? Running{parts[lane].x, parts[lane].y} : Running{};
  running.merge_warp();
  const float scale = 1.f / running.sum;

  // The last step is still in registers, so a row of one step is read only once.
  for (;; start -= STEP) {
#pragma unroll
    for (int i = 0; i < UNROLL; i++) {
      const long long column = start + threadIdx.x + i * THREADS;
      for (float& value : v[i].at) value = __expf(value - running.top) * scale;
      if (ROW % STEP == 0 || column < ROW) store_streaming(out + column, v[i]);
    }
    if (start == 0) break;
    load_step(v, x, start - STEP + threadIdx.x);
  }
}
