// idea: Two passes for any size: chunks of a sample give float64 moments, which a small launch merges; then a thread
//   loads its weight and bias once and normalises that column of several samples. x is read twice.
// category: compute
// precision: fp32
/* plan
tune = { THREADS = [256, 128], ROWS = [8, 16, 4] }

[define]
WIDTH = "ln_weight_numel % 4 == 0 and 4 or 1"
COLUMNS = "ln_weight_numel // WIDTH"
SAMPLES = "x_numel // ln_weight_numel"
UNROLL = "min(8, cdiv(COLUMNS, THREADS))"
CHUNKS = "cdiv(COLUMNS, THREADS * UNROLL)"
GROUPS = "cdiv(SAMPLES, ROWS)"

[workspace]
moments = { dtype = "float64", shape = ["SAMPLES", "CHUNKS", 2] }
statistics = { dtype = "float32", shape = ["SAMPLES", 4] }

[[launch]]
kernel = "measure"
grid = ["SAMPLES * CHUNKS"]
block = ["THREADS"]
args = ["x", "moments"]

[[launch]]
kernel = "merge"
grid = ["SAMPLES"]
block = ["THREADS"]
args = ["moments", "statistics"]

[[launch]]
kernel = "normalise"
grid = ["cdiv(COLUMNS, THREADS) * GROUPS"]
block = ["THREADS"]
args = ["x", "ln_weight", "ln_bias", "statistics", "out"]
*/
constexpr double EPSILON = 1e-5;

struct alignas(4 * WIDTH) Vector {
  float at[WIDTH];
};

struct alignas(16) Statistics {
  float mean, scale, shift;  // shift makes up for the rounding of the mean
};

// Moments are the sum and the sum of squares. In float64, the variance survives their subtraction.
// Thread 0 gets the block's.
__device__ __forceinline__ double2 add_block(double2 moments) {
  __shared__ double2 of_warp[THREADS / 32];
  for (int step = 16; step; step >>= 1) {
    moments.x += __shfl_xor_sync(~0u, moments.x, step);
    moments.y += __shfl_xor_sync(~0u, moments.y, step);
  }
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = moments;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int i = 1; i < THREADS / 32; i++) moments = {moments.x + of_warp[i].x, moments.y + of_warp[i].y};
  return moments;
}

// Blocks go through the columns from right to left, so that the second pass starts with what L2 still holds.
extern "C" __global__ void __launch_bounds__(THREADS)
measure(const Vector* __restrict__ x, double2* __restrict__ moments) {
  const long long sample = blockIdx.x % unsigned(SAMPLES), chunk = CHUNKS - 1 - blockIdx.x / unsigned(SAMPLES);
  const long long column = chunk * THREADS * UNROLL + threadIdx.x;
  const auto has = [&](int i) { return COLUMNS % (THREADS * UNROLL) == 0 || column + i * THREADS < COLUMNS; };
  Vector v[UNROLL] = {};
#pragma unroll
  for (int i = 0; i < UNROLL; i++)
    if (has(i)) v[i] = x[sample * COLUMNS + column + i * THREADS];

  // Summing about one of the values keeps fp32 exact enough, however far the data lies from zero.
  const float centre = v[0].at[0];
  float sum = 0.f, squares = 0.f;
  int count = 0;
#pragma unroll
  for (int i = 0; i < UNROLL; i++) {
    if (!has(i)) continue;
    for (float value : v[i].at) {
      sum += value - centre;
      squares = fmaf(value - centre, value - centre, squares);
    }
    count += WIDTH;
  }
  const double total = double(centre) * count + sum;
  const double2 of_chunk = add_block({total, squares + centre * (total + sum)});
  if (threadIdx.x == 0) moments[sample * CHUNKS + chunk] = of_chunk;
}

extern "C" __global__ void __launch_bounds__(THREADS)
merge(const double2* __restrict__ moments, Statistics* __restrict__ statistics) {
  moments += blockIdx.x * CHUNKS;
  double2 total = {0., 0.};
  for (int i = threadIdx.x; i < CHUNKS; i += THREADS) total = {total.x + moments[i].x, total.y + moments[i].y};
  total = add_block(total);
  if (threadIdx.x != 0) return;
  const double mean = total.x / ln_weight_numel, variance = total.y / ln_weight_numel - mean * mean;
  const double scale = rsqrt((variance < 0. ? 0. : variance) + EPSILON);
  statistics[blockIdx.x] = {float(mean), float(scale), float((float(mean) - mean) * scale)};
}

extern "C" __global__ void __launch_bounds__(THREADS)
normalise(const Vector* __restrict__ x, const Vector* __restrict__ weight, const Vector* __restrict__ bias,
          const Statistics* __restrict__ statistics, Vector* __restrict__ out) {
  // Neighbouring blocks share their columns, so weight and bias cross DRAM once.
  const long long first = blockIdx.x % unsigned(GROUPS) * ROWS;
  const long long column = blockIdx.x / unsigned(GROUPS) * THREADS + threadIdx.x;
  if (column >= COLUMNS) return;
  const auto has = [&](int row) { return SAMPLES % ROWS == 0 || first + row < SAMPLES; };
  const Vector w = weight[column], b = bias[column];
  Vector v[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; row++)
    if (has(row)) v[row] = x[(first + row) * COLUMNS + column];
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    if (!has(row)) continue;
    const Statistics s = statistics[first + row];
    for (int i = 0; i < WIDTH; i++)
      v[row].at[i] = fmaf(fmaf(v[row].at[i] - s.mean, s.scale, s.shift), w.at[i], b.at[i]);
    out[(first + row) * COLUMNS + column] = v[row];
  }
}
