// idea: Give each thread whole rows, and let the compiler vectorise three plain loops: the mean, the
//   squared deviations from it, and the output. Any size works.
// category: compute
// precision: fp32
/* plan
tune = { BLOCK = [1024, 256] }
define = { WIDTH = "ln_weight_numel", ROWS = "x_numel // ln_weight_numel" }

[[launch]]
kernel = "layernorm_rows"
args = ["x", "ln_weight", "ln_bias", "out"]
*/

// Sums term(x) over a row: in float within a block, and in double across blocks.
template <typename Term>
static inline double row_sum(const float* row, Term term) {
    double total = 0;
    for (long long start = 0; start < WIDTH; start += BLOCK) {
        const long long end = start + BLOCK < WIDTH ? start + BLOCK : WIDTH;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (long long i = start; i < end; ++i) sum += term(row[i]);
        total += sum;
    }
    return total;
}

extern "C" void layernorm_rows(const float* x, const float* weight, const float* bias, float* out) {
#pragma omp parallel for schedule(static)
    for (long long row = 0; row < ROWS; ++row) {
        const float* from = x + row * WIDTH;
        const float mean = row_sum(from, [](float v) { return v; }) / WIDTH;
        const double squares = row_sum(from, [mean](float v) { return (v - mean) * (v - mean); });
        const float scale = 1.0 / __builtin_sqrt(squares / WIDTH + 1e-5);
#pragma omp simd
        for (long long i = 0; i < WIDTH; ++i) out[row * WIDTH + i] = (from[i] - mean) * scale * weight[i] + bias[i];
    }
}
