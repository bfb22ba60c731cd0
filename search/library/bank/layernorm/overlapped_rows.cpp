// idea: Gather the next row's moments, a cached block at a time, while this row streams out, so that
//   reads and writes overlap and a row comes from memory once.
// category: asynchrony
// precision: fp32
/* plan
requires = ["ln_weight_numel % BLOCK == 0"]
tune = { BLOCK = [256, 512, 1024] }
define = { WIDTH = "ln_weight_numel", ROWS = "x_numel // ln_weight_numel" }

[[launch]]
kernel = "layernorm_overlapped"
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

extern "C" void layernorm_overlapped(const float* x, const float* weight, const float* bias, float* out) {
#pragma omp parallel for schedule(static)
    for (long long thread = 0; thread < SM_COUNT; ++thread) {
        const long long first = ROWS * thread / SM_COUNT, end = ROWS * (thread + 1) / SM_COUNT;
        float mean = 0, scale = 0;  // of the row before
        for (long long row = first; row <= end; ++row) {
            Moments moments;
            for (long long start = 0; start < WIDTH; start += BLOCK) {
                if (row < end) {
                    float block_mean, block_squares;
                    block_moments(x + row * WIDTH + start, block_mean, block_squares);
                    moments.add(block_mean, block_squares);
                }
                if (row == first) continue;
                const long long before = (row - 1) * WIDTH;
                for (long long i = start; i < start + BLOCK; i += LANES) {
                    const vec normal = (*(const vec*)(x + before + i) - mean) * scale;
                    stream(out + before + i, normal * *(const vec*)(weight + i) + *(const vec*)(bias + i));
                }
            }
            mean = moments.mean;
            scale = moments.inverse_deviation();
        }
        finish_streaming();
    }
}
