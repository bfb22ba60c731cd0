// idea: Cut each row into parts that any thread may take, so that a few long rows still use every core.
//   A second launch joins the parts' maxima and sums, and rescales the output in place.
// category: parallelism
// precision: fp32
/* plan
requires = ["x_dim1 % (16 * PARTS) == 0", "x_dim1 // PARTS <= 262144"]
tune = { PARTS = [4, 16, 64] }
define = { PART = "x_dim1 // PARTS" }

[workspace]
tops = { dtype = "float32", shape = ["x_dim0", "PARTS"] }
sums = { dtype = "float32", shape = ["x_dim0", "PARTS"] }

[[launch]]
kernel = "exponentiate_parts"
args = ["x", "tops", "sums", "out"]

[[launch]]
kernel = "rescale_parts"
args = ["tops", "sums", "out"]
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

extern "C" void exponentiate_parts(const float* x, float* tops, float* sums, float* out) {
#pragma omp parallel for schedule(static)
    for (long long part = 0; part < x_dim0 * PARTS; ++part) {
        const float* from = x + part * PART;
        vec maxima = vec{} - __FLT_MAX__;  // finite, so that a part of -inf gives zeros and not NaN
        for (long long i = 0; i < PART; i += LANES) maxima = larger(*(const vec*)(from + i), maxima);
        const float top = max_of(maxima);
        vec lanes = {};
        for (long long i = 0; i < PART; i += LANES) {
            const vec e = exp_negative(*(const vec*)(from + i) - top);
            *(vec*)(out + part * PART + i) = e;
            lanes += e;
        }
        tops[part] = top;
        sums[part] = sum_of(lanes);
    }
}

extern "C" void rescale_parts(const float* tops, const float* sums, float* out) {
#pragma omp parallel for schedule(static)
    for (long long part = 0; part < x_dim0 * PARTS; ++part) {
        const long long first = part / PARTS * PARTS;
        float top = tops[first], total = 0;
        for (long long other = first; other < first + PARTS; ++other) top = tops[other] > top ? tops[other] : top;
        for (long long other = first; other < first + PARTS; ++other)
            total += sums[other] * __builtin_expf(tops[other] - top);
        const float scale = __builtin_expf(tops[part] - top) / total;
        for (long long i = 0; i < PART; i += LANES) *(vec*)(out + part * PART + i) *= scale;
    }
}
