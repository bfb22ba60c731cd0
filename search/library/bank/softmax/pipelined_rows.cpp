// idea: Keep three rows in flight in one loop: read the next row's maximum, take this row's exponentials
//   and stream the last row out, so that memory traffic hides behind the arithmetic.
// category: asynchrony
// precision: fp32
/* plan
requires = ["x_dim1 % 16 == 0", "x_dim1 <= 262144"]
tune = { AHEAD = [256, 512, 128] }

[workspace]
exponentials = { dtype = "float32", shape = ["SM_COUNT", "x_dim1"] }

[[launch]]
kernel = "softmax_pipeline"
args = ["x", "exponentials", "out"]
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

// What one step hands to the next: the maximum of the row to come, and the scale of the row in `held`.
struct Carry {
    float top, scale;
};

template <bool WRITES>
static inline Carry step(const float* row, const float* next, float* held, float* last_out, Carry carry) {
    vec tops = *(const vec*)next, sums = {};
    for (long long line = 0; line < x_dim1; line += 16) {
        __builtin_prefetch(next + line + AHEAD);
        for (long long i = line; i < line + 16; i += LANES) {
            tops = larger(*(const vec*)(next + i), tops);
            if (WRITES) stream(last_out + i, *(vec*)(held + i) * carry.scale);
            const vec e = exp_negative(*(const vec*)(row + i) - carry.top);
            *(vec*)(held + i) = e;
            sums += e;
        }
    }
    return {max_of(tops), 1.0f / sum_of(sums)};
}

extern "C" void softmax_pipeline(const float* x, float* exponentials, float* out) {
#pragma omp parallel for schedule(static)
    for (long long thread = 0; thread < SM_COUNT; ++thread) {
        const long long first = x_dim0 * thread / SM_COUNT, end = x_dim0 * (thread + 1) / SM_COUNT;
        if (first == end) continue;
        float* held = exponentials + thread * x_dim1;

        vec tops = *(const vec*)(x + first * x_dim1);
        for (long long i = 0; i < x_dim1; i += LANES) tops = larger(*(const vec*)(x + first * x_dim1 + i), tops);
        Carry carry = {max_of(tops), 0};

        for (long long row = first; row < end; ++row) {
            const float* from = x + row * x_dim1;
            const float* next = row + 1 < end ? from + x_dim1 : from;
            carry = row == first ? step<false>(from, next, held, nullptr, carry)
                                 : step<true>(from, next, held, out + (row - 1) * x_dim1, carry);
        }
        float* last_out = out + (end - 1) * x_dim1;
        for (long long i = 0; i < x_dim1; i += LANES) stream(last_out + i, *(vec*)(held + i) * carry.scale);
        finish_streaming();
    }
}
