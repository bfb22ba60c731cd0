/* plan
requires = ["x_dim1 % 4 == 0"]
tune = { THREADS = [256, 128, 512] }
define = { QUADS = "x_dim1 // 4", BLOCKS = "min(cdiv(x_numel // 4, THREADS), SM_COUNT * 16)" }

[workspace]
scales = { dtype = "float32", shape = ["x_dim0"] }

[[launch]]
kernel = "row_scales"
grid = ["x_dim0"]
block = ["THREADS"]
args = ["x", "scales"]

[[launch]]
kernel = "apply"
grid = ["BLOCKS"]
block = ["THREADS"]
args = ["x", "norm_weight", "scales", "out"]
*/
extern "C" __global__ void __launch_bounds__(THREADS) row_scales(const float4* __restrict__ x, float* scales) {
    __shared__ float sums[THREADS / 32];
    float sum = 0.0f;
    for (int i = threadIdx.x; i < QUADS; i += THREADS) {
        const float4 v = x[blockIdx.x * QUADS + i];
        sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    for (int offset = 16; offset > 0; offset /= 2) sum += __shfl_xor_sync(0xffffffff, sum, offset);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < THREADS / 32; ++warp) sum += sums[warp];
        scales[blockIdx.x] = rsqrtf(sum / x_dim1 + 1e-6f);
    }
}

extern "C" __global__ void apply(const float4* x, const float4* weight, const float* scales, float4* out) {
    for (long long i = blockIdx.x * THREADS + threadIdx.x; i < x_numel / 4; i += BLOCKS * THREADS) {
        const float4 v = x[i], w = weight[i % QUADS];
        const float s = scales[i / QUADS];
        out[i] = make_float4(v.x * s * w.x, v.y * s * w.y, v.z * s * w.z, v.w * s * w.w);
    }
}
