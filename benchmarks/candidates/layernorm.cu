/* plan
define = { SAMPLE = "ln_weight_numel" }

[workspace]
moments = { dtype = "float64", shape = ["x_dim0", 2], zero = true }

[[launch]]
kernel = "sum_moments"
grid = [64, "x_dim0"]
block = [256]
args = ["x", "moments"]

[[launch]]
kernel = "normalise"
grid = [256, "x_dim0"]
block = [256]
args = ["x", "ln_weight", "ln_bias", "moments", "out"]
*/
// Moments in float64, then a second pass.
extern "C" __global__ void sum_moments(const float* x, double* moments) {
  double sum = 0, squares = 0;
  for (long long i = blockIdx.x * 256 + threadIdx.x; i < SAMPLE; i += gridDim.x * 256) {
    const double value = x[blockIdx.y * SAMPLE + i];
    sum += value, squares += value * value;
  }
  for (int step = 16; step; step /= 2)
    sum += __shfl_xor_sync(~0u, sum, step), squares += __shfl_xor_sync(~0u, squares, step);
  if (threadIdx.x % 32 == 0) atomicAdd(moments + 2 * blockIdx.y, sum), atomicAdd(moments + 2 * blockIdx.y + 1, squares);
}

extern "C" __global__ void normalise(const float* x, const float* weight, const float* bias, const double* moments,
                                     float* out) {
  const double mean = moments[2 * blockIdx.y] / SAMPLE;
  const float scale = rsqrt(moments[2 * blockIdx.y + 1] / SAMPLE - mean * mean + 1e-5);
  for (long long i = blockIdx.x * 256 + threadIdx.x; i < SAMPLE; i += gridDim.x * 256)
    out[blockIdx.y * SAMPLE + i] = (x[blockIdx.y * SAMPLE + i] - float(mean)) * scale * weight[i] + bias[i];
}
