/* plan
[[launch]]
kernel = "softmax"
grid = ["x_dim0"]
block = [1024]
args = ["x", "out"]
*/
// A block for each row, in three passes.
static __device__ float across_block(float value, bool is_max) {
  __shared__ float parts[32];
  for (int round = 0; round < 2; round++) {
    for (int step = 16; step; step /= 2) {
      const float other = __shfl_xor_sync(~0u, value, step);
      value = is_max ? fmaxf(value, other) : value + other;
    }
    if (round) break;
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[threadIdx.x % 32];
    __syncthreads();
  }
  return value;
}

extern "C" __global__ void softmax(const float* x, float* out) {
  x += blockIdx.x * x_dim1, out += blockIdx.x * x_dim1;
  float most = x[0], sum = 0;
  for (int i = threadIdx.x; i < x_dim1; i += 1024) most = fmaxf(most, x[i]);
  most = across_block(most, true);
  for (int i = threadIdx.x; i < x_dim1; i += 1024) sum += expf(x[i] - most);
  sum = across_block(sum, false);
  for (int i = threadIdx.x; i < x_dim1; i += 1024) out[i] = expf(x[i] - most) / sum;
}
