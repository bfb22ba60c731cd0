/* plan
requires = ["out_dim1 % 16 == 0"]

[[launch]]
kernel = "conv"
grid = ["cdiv(out_dim2 * out_dim3, 256)", "out_dim1 // 16", "out_dim0"]
block = [256]
args = ["x", "conv1_weight", "conv1_bias", "out"]
*/
// A thread for each pixel and 16 channels, whose weights are in shared memory.
constexpr int TAPS = x_dim1 * 121, PIXELS = out_dim2 * out_dim3;

extern "C" __global__ void conv(const float* x, const float* weight, const float* bias, float* out) {
  __shared__ float taps[TAPS][16];
  for (int i = threadIdx.x; i < TAPS * 16; i += 256) taps[i % TAPS][i / TAPS] = weight[blockIdx.y * 16 * TAPS + i];
  __syncthreads();
  const int pixel = blockIdx.x * 256 + threadIdx.x;
  if (pixel >= PIXELS) return;
  float sums[16] = {};
  for (int tap = 0; tap < TAPS; tap++) {
    const int row = pixel / int(out_dim3) * 4 - 2 + tap / 11 % 11, column = pixel % int(out_dim3) * 4 - 2 + tap % 11;
    if (row < 0 || row >= x_dim2 || column < 0 || column >= x_dim3) continue;
    const float value = x[((blockIdx.z * x_dim1 + tap / 121) * x_dim2 + row) * x_dim3 + column];
#pragma unroll
    for (int k = 0; k < 16; k++) sums[k] += value * taps[tap][k];
  }
#pragma unroll
  for (int k = 0; k < 16; k++)
    out[(blockIdx.z * out_dim1 + blockIdx.y * 16 + k) * PIXELS + pixel] = sums[k] + bias[blockIdx.y * 16 + k];
}
