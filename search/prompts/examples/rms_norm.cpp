/* plan
requires = ["x_dim1 % LANES == 0"]
tune = { LANES = [16, 32] }
define = { STEPS = "x_dim1 // LANES" }

[workspace]
scales = { dtype = "float32", shape = ["x_dim0"] }

[[launch]]
kernel = "row_scales"
args = ["x", "scales"]

[[launch]]
kernel = "apply"
args = ["x", "norm_weight", "scales", "out"]
*/
#include <math.h>

extern "C" void row_scales(const float* __restrict__ x, float* __restrict__ scales) {
#pragma omp parallel for
    for (long long row = 0; row < x_dim0; ++row) {
        float sums[LANES] = {};
        for (long long step = 0; step < STEPS; ++step)
            for (int lane = 0; lane < LANES; ++lane) {
                const float v = x[row * x_dim1 + step * LANES + lane];
                sums[lane] += v * v;
            }
        for (int lane = 1; lane < LANES; ++lane) sums[0] += sums[lane];
        scales[row] = 1.0f / sqrtf(sums[0] / x_dim1 + 1e-6f);
    }
}

extern "C" void apply(const float* x, const float* weight, const float* scales, float* __restrict__ out) {
#pragma omp parallel for
    for (long long row = 0; row < x_dim0; ++row)
        for (long long i = 0; i < x_dim1; ++i) out[row * x_dim1 + i] = x[row * x_dim1 + i] * scales[row] * weight[i];
}
