/* plan
[workspace]
arrived = { dtype = "int32", shape = [1], zero = true }

[[launch]]
kernel = "relu"
grid = ["x_dim0"]
block = ["x_dim1"]
args = ["x", "arrived", "out"]
*/
// ReLU kernels whose answers are right, so that only the sanitizer or a reading of the code finds their fault.
extern "C" __global__ void relu(const float* x, int* arrived, float* out) {
  const int i = blockIdx.x * x_dim1 + threadIdx.x;
  const float value = x[i] < 0 ? 0 : x[i];
#if defined races
  __shared__ volatile float tile[x_dim1];
  tile[threadIdx.x] = value;
  if (tile[(threadIdx.x + 32) % x_dim1] == -12345.f) *arrived = 1;
#elif defined reads_past_end
  if (x[i + 1] == -12345.f) *arrived = 1;
#elif defined spins
  if (!threadIdx.x) {
    atomicAdd(arrived, 1);
    while (*(volatile int*)arrived < gridDim.x) {}
  }
#endif
  out[i] = value;
}
