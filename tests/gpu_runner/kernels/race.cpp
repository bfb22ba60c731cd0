/* plan
[[launch]]
kernel = "loss"
args = ["x", "target", "out"]
*/
// Two threads add to one sum without a reduction. The barrier makes the lost update certain.
#include <omp.h>

extern "C" void loss(const float* x, const float* target, float* out) {
  *out = 0;
#pragma omp parallel num_threads(2)
  {
    double sum = *out;
#pragma omp barrier
    for (long long i = omp_get_thread_num(); i < x_numel; i += 2)
      sum += (x[i] - target[i]) * (x[i] - target[i]) / x_numel;
    *out = sum;
  }
}
