// idea: Take the sum and the sum of squares in one pass, in double and about the row's first value. The
//   wider type makes the one-pass variance safe, and saves a pass over the row.
// category: precision
// precision: fp32
/* plan
requires = ["ln_weight_numel % SUMS == 0"]
tune = { SUMS = [16, 32] }
define = { WIDTH = "ln_weight_numel", ROWS = "x_numel // ln_weight_numel" }

[[launch]]
kernel = "layernorm_double"
args = ["x", "ln_weight", "ln_bias", "out"]
*/
#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

// Writes past the cache, which saves reading the line first. `to` is aligned to a vector.
static inline void stream(float* to, vec v) {
#if defined(__AVX512F__)
    __builtin_ia32_movntps512(to, v);
#elif defined(__AVX__)
    __builtin_ia32_movntps256(to, v);
#else
    *(vec*)to = v;
#endif
}

static inline void finish_streaming() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

extern "C" void layernorm_double(const float* x, const float* weight, const float* bias, float* out) {
#pragma omp parallel
    {
#pragma omp for schedule(static) nowait
        for (long long row = 0; row < ROWS; ++row) {
            const float* from = x + row * WIDTH;
            const float origin = from[0];
            double sums[SUMS] = {}, squares[SUMS] = {};
            for (long long start = 0; start < WIDTH; start += SUMS) {
#pragma omp simd
                for (int j = 0; j < SUMS; ++j) {
                    const double offset = from[start + j] - origin;
                    sums[j] += offset;
                    squares[j] += offset * offset;
                }
            }
            double shift = 0, mean_square = 0;
            for (int j = 0; j < SUMS; ++j) {
                shift += sums[j] / WIDTH;
                mean_square += squares[j] / WIDTH;
            }
            const float mean = origin + shift;
            const float scale = 1.0 / __builtin_sqrt(mean_square - shift * shift + 1e-5);
            for (long long i = 0; i < WIDTH; i += LANES) {
                const vec normal = (*(const vec*)(from + i) - mean) * scale;
                stream(out + row * WIDTH + i, normal * *(const vec*)(weight + i) + *(const vec*)(bias + i));
            }
        }
        finish_streaming();
    }
}
