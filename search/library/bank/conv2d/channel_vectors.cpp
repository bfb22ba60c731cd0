// idea: Put output channels in the vector lanes and keep a few pixels of each in registers, so that one
//   broadcast input feeds them all. Images and filters are padded first, so any size works.
// category: compute
// precision: fp32
/* plan
requires = [
    "conv1_weight_dim2 == 11",
    "conv1_weight_dim3 == 11",
    "out_dim2 == (x_dim2 - 7) // 4 + 1",
    "out_dim3 == (x_dim3 - 7) // 4 + 1",
]
tune = { PIXELS = [5, 6, 4] }

[define]
VECTORS = 2
CONV_HEIGHT = "out_dim2"
CONV_WIDTH = "out_dim3"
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

extern "C" void convolve(const float* padded, const float* filters, float* out) {
#pragma omp parallel for collapse(3) schedule(static)
    for (long long image = 0; image < x_dim0; ++image)
        for (long long group = 0; group < GROUPS; ++group)
            for (long long y = 0; y < out_dim2; ++y) {
                vec row[TILED_WIDTH][VECTORS];
                convolve_row(padded + image * x_dim1 * PLANE + y * STRIDE * PADDED_WIDTH,
                             (const vec*)filters + group * (TAPS + 1) * VECTORS, row);
                for (int c = 0; c < SPAN && group * SPAN + c < out_dim1; ++c) {
                    float* to = out + ((image * out_dim1 + group * SPAN + c) * out_dim2 + y) * out_dim3;
                    for (long long i = 0; i < out_dim3; ++i) to[i] = row[i][c / LANES][c % LANES];
                }
            }
}
