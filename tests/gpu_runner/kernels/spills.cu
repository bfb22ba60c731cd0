/* plan
[[launch]]
kernel = "greedy"
grid = [1]
block = [32]
args = ["x", "out"]
*/
// Holds 99 values across a barrier in 32 registers.
extern "C" __global__ __maxnreg__(32) void greedy(volatile float* x, float* out) {
  __shared__ float tile[100];
  float values[99];
#pragma unroll
  for (int i = 0; i < 99; i++) values[i] = x[i];
  tile[threadIdx.x] = 1;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 99; i++) out[i] = values[i] * tile[i];
}
