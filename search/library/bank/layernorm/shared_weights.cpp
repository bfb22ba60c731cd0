// idea: Find every row's moments first. Then hold one block of the weight and bias in the first cache and
//   apply it to all rows, so that they are read once and not once a row.
// category: memory
// precision: fp32
/* plan
requires = ["ln_weight_numel % BLOCK == 0"]
tune = { BLOCK = [2048, 4096, 512] }
define = { WIDTH = "ln_weight_numel", ROWS = "x_numel // ln_weight_numel", BLOCKS = "ln_weight_numel // BLOCK" }

[workspace]
partial = { dtype = "float32", shape = ["ROWS", "BLOCKS", 2] }
statistics = { dtype = "float32", shape = ["ROWS", 2] }

[[launch]]
kernel = "row_statistics"
args = ["x", "partial", "statistics"]

[[launch]]
kernel = "normalise_blocks"
args = ["x", "ln_weight", "ln_bias", "statistics", "out"]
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

static inline float sum_of(vec v) {
    float result = 0;
    for (int lane = 0; lane < LANES; ++lane) result += v[lane];
    return result;
}

// A block's mean, and its squared deviations from that mean. Four sums hide the adder's latency.
static inline void block_moments(const float* from, float& mean, float& squares) {
    const vec* values = (const vec*)from;
    vec sums[4] = {}, deviations[4] = {};
    for (long long i = 0; i < BLOCK / LANES; i += 4)
        for (int j = 0; j < 4; ++j) sums[j] += values[i + j];
    const float centre = sum_of(sums[0] + sums[1] + sums[2] + sums[3]) / BLOCK;
    for (long long i = 0; i < BLOCK / LANES; i += 4)
        for (int j = 0; j < 4; ++j) {
            __builtin_prefetch(values + i + j + BLOCK / LANES);
            deviations[j] += (values[i + j] - centre) * (values[i + j] - centre);
        }
    mean = centre;
    squares = sum_of(deviations[0] + deviations[1] + deviations[2] + deviations[3]);
}

// Joins blocks of equal size, without the cancellation of E[x²] - E[x]².
struct Moments {
    double blocks = 0, mean = 0, squares = 0;

    void add(float block_mean, float block_squares) {
        const double delta = block_mean - mean;
        blocks += 1;
        mean += delta / blocks;
        squares += block_squares + BLOCK * delta * (block_mean - mean);
    }
    float inverse_deviation() const { return 1.0 / __builtin_sqrt(squares / WIDTH + 1e-5); }
};

extern "C" void row_statistics(const float* x, float* partial, float* statistics) {
#pragma omp parallel
    {
#pragma omp for schedule(static)
        for (long long block = 0; block < ROWS * BLOCKS; ++block)
            block_moments(x + block * BLOCK, partial[2 * block], partial[2 * block + 1]);
#pragma omp for schedule(static)
        for (long long row = 0; row < ROWS; ++row) {
            Moments moments;
            for (long long block = row * BLOCKS; block < (row + 1) * BLOCKS; ++block)
                moments.add(partial[2 * block], partial[2 * block + 1]);
            statistics[2 * row] = moments.mean;
            statistics[2 * row + 1] = moments.inverse_deviation();
        }
    }
}

extern "C" void normalise_blocks(const float* x, const float* weight, const float* bias, const float* statistics,
                                 float* out) {
#pragma omp parallel
    {
#pragma omp for collapse(2) schedule(static) nowait
        for (long long block = 0; block < BLOCKS; ++block)
            for (long long row = 0; row < ROWS; ++row) {
                const float mean = statistics[2 * row], scale = statistics[2 * row + 1];
                for (long long i = block * BLOCK; i < (block + 1) * BLOCK; i += LANES) {
                    const vec normal = (*(const vec*)(x + row * WIDTH + i) - mean) * scale;
                    stream(out + row * WIDTH + i, normal * *(const vec*)(weight + i) + *(const vec*)(bias + i));
                }
            }
        finish_streaming();
    }
}
