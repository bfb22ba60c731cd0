// idea: Give each thread whole rows, and replace expf by a vector polynomial. Three passes over a row
//   (maximum, exponentials, scaling), with a padded last vector, so any size works.
// category: compute
// precision: fp32
/* plan
tune = { BLOCK = [1024, 256] }

[[launch]]
kernel = "softmax_rows"
args = ["x", "out"]
*/
#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef unsigned bits __attribute__((vector_size(4 * LANES)));

// e^x for x <= 0, as 2^n times a polynomial. A NaN passes through.
static inline vec exp_negative(vec x) {
    constexpr float ROUNDER = 12583039.0f;  // 1.5 * 2^23 + 127: adding it leaves n's exponent field
    const vec shifted = x * 1.44269504f + ROUNDER;
    const vec n = shifted - ROUNDER;
    const vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec p = r * 8.29031e-3f + 4.189793e-2f;
    p = p * r + 0.16667636f;
    p = p * r + 0.49999149f;
    p = p * r + 0.99999970f;
    p = p * r + 1.0f;
    return x < -87.0f ? vec{} : p * (vec)((bits)shifted << 23);
}

static inline vec larger(vec a, vec b) { return a > b ? a : b; }

static inline float max_of(vec v) {
    float result = v[0];
    for (int lane = 1; lane < LANES; ++lane) result = v[lane] > result ? v[lane] : result;
    return result;
}

static inline float sum_of(vec v) {
    float result = 0;
    for (int lane = 0; lane < LANES; ++lane) result += v[lane];
    return result;
}

constexpr long long WHOLE = x_dim1 / LANES * LANES;

extern "C" void softmax_rows(const float* x, float* out) {
#pragma omp parallel for schedule(static)
    for (long long row = 0; row < x_dim0; ++row) {
        const float* from = x + row * x_dim1;
        float* to = out + row * x_dim1;

        vec tail = vec{} - __builtin_inff();
        for (long long i = WHOLE; i < x_dim1; ++i) tail[i - WHOLE] = from[i];
        vec tops = tail;
        for (long long i = 0; i < WHOLE; i += LANES) tops = larger(*(const vec*)(from + i), tops);
        const float top = max_of(tops);

        // Blocks are summed in double, so that a row of millions loses nothing.
        tail = exp_negative(tail - top);
        double total = sum_of(tail);
        for (long long start = 0; start < WHOLE; start += BLOCK) {
            const long long end = start + BLOCK < WHOLE ? start + BLOCK : WHOLE;
            vec sums = {};
            for (long long i = start; i < end; i += LANES) {
                const vec e = exp_negative(*(const vec*)(from + i) - top);
                *(vec*)(to + i) = e;
                sums += e;
            }
            total += sum_of(sums);
        }

        const float scale = 1.0 / total;
        for (long long i = 0; i < WHOLE; i += LANES) *(vec*)(to + i) *= scale;
        for (long long i = WHOLE; i < x_dim1; ++i) to[i] = tail[i - WHOLE] * scale;
    }
}
