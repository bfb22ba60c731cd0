// idea: Order the loops so that the innermost runs along a row of B and of the output, and add several
//   rows of B at a time. No packing and no tiles, so any size works.
// category: control
// precision: fp32
/* plan
tune = { STEP = [8, 4] }
define = { ROWS = "A_dim0", DEPTH = "A_dim1", COLUMNS = "B_dim1" }

[[launch]]
kernel = "matmul_rows"
args = ["A", "B", "out"]
*/

template <int COUNT>
static inline void add_rows(const float* __restrict a, const float* __restrict b, float* __restrict to) {
#pragma omp simd
    for (long long column = 0; column < COLUMNS; ++column) {
        float sum = to[column];
#pragma GCC unroll 8
        for (int k = 0; k < COUNT; ++k) sum += a[k] * b[k * COLUMNS + column];
        to[column] = sum;
    }
}

extern "C" void matmul_rows(const float* A, const float* B, float* out) {
    constexpr long long WHOLE = DEPTH / STEP * STEP;
#pragma omp parallel for schedule(static)
    for (long long row = 0; row < ROWS; ++row) {
        float* to = out + row * COLUMNS;
        for (long long column = 0; column < COLUMNS; ++column) to[column] = 0;
        for (long long k = 0; k < WHOLE; k += STEP) add_rows<STEP>(A + row * DEPTH + k, B + k * COLUMNS, to);
        for (long long k = WHOLE; k < DEPTH; ++k) add_rows<1>(A + row * DEPTH + k, B + k * COLUMNS, to);
    }
}
