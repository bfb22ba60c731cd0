// idea: Put output channels in the vector lanes, and pool each three rows of the convolution as they are
//   made, so that it never reaches memory. Images and filters are padded first, so any size works.
// category: compute
// precision: fp32
/* plan
requires = [
    "conv1_weight_dim2 == 11",
    "conv1_weight_dim3 == 11",
    "out_dim2 == ((x_dim2 - 7) // 4 - 2) // 2 + 1",
    "out_dim3 == ((x_dim3 - 7) // 4 - 2) // 2 + 1",
]
tune = { PIXELS = [5, 6, 4] }

[define]
VECTORS = 2
CONV_HEIGHT = "2 * out_dim2 + 1"
CONV_WIDTH = "2 * out_dim3 + 1"
TILED_WIDTH = "cdiv(CONV_WIDTH, PIXELS) * PIXELS"
PADDED_HEIGHT = "4 * CONV_HEIGHT + 7"
PADDED_WIDTH = "4 * TILED_WIDTH + 7"
TAPS = "x_dim1 * 121"

[workspace]
padded = { dtype = "float32", shape = ["x_dim0", "x_dim1", "PADDED_HEIGHT", "PADDED_WIDTH"] }
filters = { dtype = "float32", shape = ["out_dim1 + 16 * VECTORS", "TAPS + 1"] }

[[launch]]
kernel = "prepare"
args = ["x", "conv1_weight", "conv1_bias", "padded", "filters"]

[[launch]]
kernel = "convolve"
args = ["padded", "filters", "out"]
*/
#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

constexpr int SIZE = 11, STRIDE = 4, PADDING = 2, SPAN = VECTORS * LANES;
constexpr long long GROUPS = (out_dim1 + SPAN - 1) / SPAN, PLANE = PADDED_HEIGHT * PADDED_WIDTH;

// Pads the images with zeros, and lays the filters out as [group][tap][channel], with the bias as a last tap.
extern "C" void prepare(const float* x, const float* weight, const float* bias, float* padded, float* filters) {
    constexpr long long COPIED = x_dim3 < PADDED_WIDTH - PADDING ? x_dim3 : PADDED_WIDTH - PADDING;
#pragma omp parallel
    {
#pragma omp for collapse(2) schedule(static) nowait
        for (long long plane = 0; plane < x_dim0 * x_dim1; ++plane)
            for (long long y = -PADDING; y < PADDED_HEIGHT - PADDING; ++y) {
                float* to = padded + plane * PLANE + (y + PADDING) * PADDED_WIDTH;
                __builtin_memset(to, 0, 4 * PADDED_WIDTH);
                if (y >= 0 && y < x_dim2) __builtin_memcpy(to + PADDING, x + (plane * x_dim2 + y) * x_dim3, 4 * COPIED);
            }
#pragma omp for schedule(static) nowait
        for (long long channel = 0; channel < GROUPS * SPAN; ++channel) {
            float* to = filters + channel / SPAN * (TAPS + 1) * SPAN + channel % SPAN;
            for (long long tap = 0; tap < TAPS; ++tap) to[tap * SPAN] = channel < out_dim1 ? weight[channel * TAPS + tap] : 0;
            to[TAPS * SPAN] = channel < out_dim1 ? bias[channel] : 0;
        }
    }
}

// One row of the convolution, for one group of channels, as [pixel][channel].
static void convolve_row(const float* top, const vec* filter, vec (*row)[VECTORS]) {
    for (long long left = 0; left < TILED_WIDTH; left += PIXELS) {
        vec sums[PIXELS][VECTORS] = {};
        const vec* taps = filter;
        for (long long plane = 0; plane < x_dim1; ++plane)
            for (int dy = 0; dy < SIZE; ++dy) {
                const float* from = top + plane * PLANE + dy * PADDED_WIDTH + left * STRIDE;
#pragma GCC unroll 1
                for (int dx = 0; dx < SIZE; ++dx, taps += VECTORS)
#pragma GCC unroll 6
                    for (int p = 0; p < PIXELS; ++p)
#pragma GCC unroll 2
                        for (int v = 0; v < VECTORS; ++v) sums[p][v] += from[p * STRIDE + dx] * taps[v];
            }
#pragma GCC unroll 6
        for (int p = 0; p < PIXELS; ++p)
#pragma GCC unroll 2
            for (int v = 0; v < VECTORS; ++v) row[left + p][v] = sums[p][v] + taps[v];
    }
}

// The larger of two, or NaN if either is, as in PyTorch.
static inline vec larger(vec a, vec b) { return (a > b) | (a != a) ? a : b; }

extern "C" void convolve(const float* padded, const float* filters, float* out) {
#pragma omp parallel for collapse(2) schedule(static)
    for (long long image = 0; image < x_dim0; ++image)
        for (long long group = 0; group < GROUPS; ++group) {
            vec rows[3][TILED_WIDTH][VECTORS];
            for (long long y = 0; y < CONV_HEIGHT; ++y) {
                convolve_row(padded + image * x_dim1 * PLANE + y * STRIDE * PADDED_WIDTH,
                             (const vec*)filters + group * (TAPS + 1) * VECTORS, rows[y % 3]);
                if (y == 0 || y % 2) continue;
                for (long long i = 0; i < out_dim3; ++i)
                    for (int v = 0; v < VECTORS; ++v) {
                        vec top = {};  // starting from zero is the ReLU
                        for (int dy = 0; dy < 3; ++dy)
                            for (int dx = 0; dx < 3; ++dx) top = larger(rows[dy][2 * i + dx][v], top);
                        const long long first = group * SPAN + v * LANES;
                        for (int c = 0; c < LANES && first + c < out_dim1; ++c)
                            out[((image * out_dim1 + first + c) * out_dim2 + y / 2 - 1) * out_dim3 + i] = top[c];
                    }
            }
        }
}
