// idea: Keep a tile of the output in vector registers for the whole sum, so that each load feeds several
//   multiply-adds. It reads A and B in place, which suits matrices that fit the cache.
// category: compute
// precision: fp32
/* plan
requires = ["B_dim1 % 32 == 0"]
tune = { TILE_ROWS = [6, 4, 12] }
define = { ROWS = "A_dim0", DEPTH = "A_dim1", COLUMNS = "B_dim1" }

[[launch]]
kernel = "matmul_tiles"
args = ["A", "B", "out"]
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

extern "C" void matmul_tiles(const float* A, const float* B, float* out) {
#pragma omp parallel for collapse(2) schedule(static)
    for (long long column = 0; column < COLUMNS; column += SPAN)
        for (long long row = 0; row < ROWS; row += TILE_ROWS) multiply_tile(A, B + column, out + column, row, DEPTH);
}
