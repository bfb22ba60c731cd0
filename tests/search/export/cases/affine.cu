// Needs a cleared workspace and 256-byte alignment.
/* plan
[workspace]
sums = { dtype = "float32", shape = ["x_dim1"], zero = true }

[[launch]]
kernel = "apply"
grid = ["x_dim0"]
block = ["x_dim1"]
args = ["x", "steps_1_bias", "sums", "out0"]

[[launch]]
kernel = "total"
grid = [1]
block = ["x_dim1"]
args = ["sums", "out1"]
*/
extern "C" __global__ void apply(const float* x, const float* bias, float* sums, float* y) {
    if (((uintptr_t)x | (uintptr_t)bias | (uintptr_t)sums | (uintptr_t)y) % 256) return;
    const long long at = blockIdx.x * x_dim1 + threadIdx.x;
    y[at] = x[at] * (float)scale + bias[threadIdx.x] + 1;
    atomicAdd(sums + threadIdx.x, y[at]);
}

extern "C" __global__ void total(const float* sums, float* totals) { totals[threadIdx.x] = sums[threadIdx.x]; }
