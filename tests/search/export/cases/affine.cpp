// Needs all that a kernel is promised: a cleared workspace, SM_COUNT threads and 256-byte alignment.
/* plan
[workspace]
partial = { dtype = "float32", shape = ["SM_COUNT", "x_dim1"], zero = true }

[[launch]]
kernel = "apply"
args = ["x", "steps_1_bias", "partial", "out0"]

[[launch]]
kernel = "total"
args = ["partial", "out1"]
*/
#include <omp.h>
#include <stdint.h>

extern "C" void apply(const float* x, const float* bias, float* partial, float* y) {
    if (((uintptr_t)x | (uintptr_t)bias | (uintptr_t)partial | (uintptr_t)y) % 256) return;
#pragma omp parallel
    for (long long row = omp_get_thread_num(); row < x_dim0; row += SM_COUNT)
        for (long long i = 0; i < x_dim1; ++i) {
            y[row * x_dim1 + i] = x[row * x_dim1 + i] * (float)scale + bias[i] + 1;
            partial[omp_get_thread_num() * x_dim1 + i] += y[row * x_dim1 + i];
        }
}

extern "C" void total(const float* partial, float* totals) {
    for (long long i = 0; i < x_dim1; ++i) {
        totals[i] = 0;
        for (long long thread = 0; thread < SM_COUNT; ++thread) totals[i] += partial[thread * x_dim1 + i];
    }
}
