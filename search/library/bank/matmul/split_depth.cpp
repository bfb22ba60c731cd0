// idea: Split the sum into parts that run on different threads, and add the partial products afterwards.
//   A small output with a long sum then still fills every core.
// category: parallelism
// precision: fp32
/* plan
requires = ["B_dim1 % 32 == 0", "A_dim1 % PARTS == 0", "out_numel * PARTS <= 67108864"]
tune = { PARTS = [2, 4, 16] }
define = { ROWS = "A_dim0", DEPTH = "A_dim1", COLUMNS = "B_dim1", TILE_ROWS = "6" }

[workspace]
partial = { dtype = "float32", shape = ["PARTS", "out_numel"] }

[[launch]]
kernel = "partial_products"
args = ["A", "B", "partial"]

[[launch]]
kernel = "add_parts"
args = ["partial", "out"]
*/
#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

constexpr int SPAN = 2 * LANES;

// TILE_ROWS × SPAN of the product over `depth` terms. Rows past the last repeat it, and are not stored.
static inline void multiply_tile(const float* A, const float* B, float* to, long long row, long long depth) {
    const float* a[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; ++r) a[r] = A + (row + r < ROWS ? row + r : ROWS - 1) * DEPTH;
    vec left[TILE_ROWS] = {}, right[TILE_ROWS] = {};
    for (long long k = 0; k < depth; ++k) {
        const vec b0 = *(const vec*)(B + k * COLUMNS), b1 = *(const vec*)(B + k * COLUMNS + LANES);
#pragma GCC unroll 12
        for (int r = 0; r < TILE_ROWS; ++r) {
            left[r] += a[r][k] * b0;
            right[r] += a[r][k] * b1;
        }
    }
#pragma GCC unroll 12
    for (int r = 0; r < TILE_ROWS; ++r)
        if (row + r < ROWS) {
            *(vec*)(to + (row + r) * COLUMNS) = left[r];
            *(vec*)(to + (row + r) * COLUMNS + LANES) = right[r];
        }
}

extern "C" void partial_products(const float* A, const float* B, float* partial) {
    constexpr long long PART = DEPTH / PARTS;
#pragma omp parallel for collapse(3) schedule(static)
    for (long long part = 0; part < PARTS; ++part)
        for (long long column = 0; column < COLUMNS; column += SPAN)
            for (long long row = 0; row < ROWS; row += TILE_ROWS)
                multiply_tile(A + part * PART, B + part * PART * COLUMNS + column,
                              partial + part * out_numel + column, row, PART);
}

extern "C" void add_parts(const float* partial, float* out) {
#pragma omp parallel for schedule(static)
    for (long long i = 0; i < out_numel; i += LANES) {
        vec sum = {};
        for (long long part = 0; part < PARTS; ++part) sum += *(const vec*)(partial + part * out_numel + i);
        *(vec*)(out + i) = sum;
    }
}
