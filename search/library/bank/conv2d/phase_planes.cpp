// idea: Split each image into the sixteen phases of the stride, so that every tap reads neighbouring
//   pixels with one vector load, and the filters and the output keep their own layout.
// category: memory
// precision: fp32
/* plan
requires = [
    "conv1_weight_dim2 == 11",
    "conv1_weight_dim3 == 11",
    "out_dim2 == (x_dim2 - 7) // 4 + 1",
    "out_dim3 == (x_dim3 - 7) // 4 + 1",
    "out_dim1 % CHANNELS == 0",
]
tune = { CHANNELS = [6, 4, 3] }

[define]
VECTORS = 2
CONV_HEIGHT = "out_dim2"
CONV_WIDTH = "out_dim3"
PITCH = "CONV_WIDTH + 2"
FLAT = "cdiv(CONV_HEIGHT * PITCH, 16 * VECTORS) * 16 * VECTORS"
PHASE = "cdiv(FLAT + 2 * PITCH + 2, 16) * 16"

[workspace]
phases = { dtype = "float32", shape = ["x_dim0", "x_dim1", 16, "PHASE"] }
planes = { dtype = "float32", shape = ["SM_COUNT", "CHANNELS", "FLAT"] }

[[launch]]
kernel = "split_phases"
args = ["x", "phases"]

[[launch]]
kernel = "convolve"
args = ["phases", "conv1_weight", "conv1_bias", "planes", "out"]
*/
#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

constexpr int SIZE = 11, STRIDE = 4, PADDING = 2;
constexpr long long TAPS = x_dim1 * SIZE * SIZE, GROUPS = out_dim1 / CHANNELS;

// Phase (py, px) of a plane holds the padded pixels (4y + py, 4x + px), in rows of PITCH.
extern "C" void split_phases(const float* x, float* phases) {
#pragma omp parallel for collapse(2) schedule(static)
    for (long long plane = 0; plane < x_dim0 * x_dim1; ++plane)
        for (int phase = 0; phase < STRIDE * STRIDE; ++phase) {
            float* to = phases + (plane * STRIDE * STRIDE + phase) * PHASE;
            __builtin_memset(to, 0, 4 * PHASE);
            const int top = phase / STRIDE - PADDING, left = phase % STRIDE - PADDING;
            const long long inside = (x_dim3 - left + STRIDE - 1) / STRIDE, end = inside < PITCH ? inside : PITCH;
            for (long long y = top < 0; y < CONV_HEIGHT + 2 && STRIDE * y + top < x_dim2; ++y) {
                const float* from = x + (plane * x_dim2 + STRIDE * y + top) * x_dim3;
                for (long long i = left < 0; i < end; ++i) to[y * PITCH + i] = from[STRIDE * i + left];
            }
        }
}

// CHANNELS planes of the convolution, in rows of PITCH whose last two values mean nothing.
static void convolve_planes(const float* image, const float* weight, const float* bias, float* planes) {
    for (long long start = 0; start < CONV_HEIGHT * PITCH; start += VECTORS * LANES) {
        vec sums[CHANNELS][VECTORS] = {};
        const float* taps = weight;
        for (long long plane = 0; plane < x_dim1; ++plane)
#pragma GCC unroll 1
            for (int dy = 0; dy < SIZE; ++dy, taps += SIZE) {
                const float* row = image + (plane * STRIDE + dy % STRIDE) * STRIDE * PHASE + dy / STRIDE * PITCH + start;
#pragma GCC unroll 1
                for (int dx = 0; dx < SIZE; ++dx) {
                    const vec* pixels = (const vec*)(row + dx % STRIDE * PHASE + dx / STRIDE);
#pragma GCC unroll 6
                    for (int c = 0; c < CHANNELS; ++c)
#pragma GCC unroll 2
                        for (int v = 0; v < VECTORS; ++v) sums[c][v] += taps[c * TAPS + dx] * pixels[v];
                }
            }
#pragma GCC unroll 6
        for (int c = 0; c < CHANNELS; ++c)
#pragma GCC unroll 2
            for (int v = 0; v < VECTORS; ++v) ((vec*)(planes + c * FLAT + start))[v] = sums[c][v] + bias[c];
    }
}

extern "C" void convolve(const float* phases, const float* weight, const float* bias, float* planes, float* out) {
    constexpr long long TASKS = x_dim0 * GROUPS;
#pragma omp parallel for schedule(static)
    for (long long thread = 0; thread < SM_COUNT; ++thread)
        for (long long task = TASKS * thread / SM_COUNT; task < TASKS * (thread + 1) / SM_COUNT; ++task) {
            const long long first = task % GROUPS * CHANNELS;
            float* own = planes + thread * CHANNELS * FLAT;
            convolve_planes(phases + task / GROUPS * x_dim1 * STRIDE * STRIDE * PHASE, weight + first * TAPS,
                            bias + first, own);
            for (int c = 0; c < CHANNELS; ++c)
                for (long long y = 0; y < out_dim2; ++y) {
                    float* to = out + ((task * CHANNELS + c) * out_dim2 + y) * out_dim3;
                    __builtin_memcpy(to, own + c * FLAT + y * PITCH, 4 * out_dim3);
                }
        }
}
