// idea: Read a row once, in blocks that stay in the first cache, each with a maximum of its own. The
//   last pass mends each block's scale and streams it out.
// category: memory
// precision: fp32
/* plan
requires = ["x_dim1 % BLOCK == 0"]
tune = { BLOCK = [512, 2048, 128] }
define = { BLOCKS = "x_dim1 // BLOCK" }

[workspace]
exponentials = { dtype = "float32", shape = ["SM_COUNT", "x_dim1"] }
block_tops = { dtype = "float32", shape = ["SM_COUNT", "BLOCKS + 16"] }
block_sums = { dtype = "float32", shape = ["SM_COUNT", "BLOCKS + 16"] }

[[launch]]
kernel = "softmax_blocks"
args = ["x", "exponentials", "block_tops", "block_sums", "out"]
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

static void softmax_row(const float* from, float* held, float* tops, float* sums, float* to) {
    float top = -__FLT_MAX__;
    for (long long block = 0; block < BLOCKS; ++block) {
        const long long start = block * BLOCK;
        vec maxima = vec{} - __FLT_MAX__;  // finite, so that a block of -inf gives zeros and not NaN
        for (long long i = start; i < start + BLOCK; i += LANES) maxima = larger(*(const vec*)(from + i), maxima);
        const float block_top = max_of(maxima);
        vec lanes = {};
        for (long long i = start; i < start + BLOCK; i += LANES) {
            __builtin_prefetch(from + i + BLOCK);
            const vec e = exp_negative(*(const vec*)(from + i) - block_top);
            *(vec*)(held + i) = e;
            lanes += e;
        }
        tops[block] = block_top;
        sums[block] = sum_of(lanes);
        top = block_top > top ? block_top : top;
    }

    double total = 0;
    for (long long block = 0; block < BLOCKS; ++block) {
        tops[block] = __builtin_expf(tops[block] - top);
        total += tops[block] * sums[block];
    }
    for (long long block = 0; block < BLOCKS; ++block) {
        const float scale = tops[block] / total;
        for (long long i = block * BLOCK; i < (block + 1) * BLOCK; i += LANES) stream(to + i, *(vec*)(held + i) * scale);
    }
}

extern "C" void softmax_blocks(const float* x, float* exponentials, float* block_tops, float* block_sums, float* out) {
#pragma omp parallel for schedule(static)
    for (long long thread = 0; thread < SM_COUNT; ++thread) {
        const long long own = thread * (BLOCKS + 16);  // the padding keeps threads off each other's lines
        for (long long row = x_dim0 * thread / SM_COUNT; row < x_dim0 * (thread + 1) / SM_COUNT; ++row)
            softmax_row(x + row * x_dim1, exponentials + thread * x_dim1, block_tops + own, block_sums + own,
                        out + row * x_dim1);
        finish_streaming();
    }
}
