// idea: Copy B into narrow, contiguous panels that stay in the first cache while a block of A's rows
//   passes over them in register tiles. The panels are padded, so any size works.
// category: memory
// precision: fp32
/* plan
tune = { SLICE = [384, 256], TILES = [16, 8] }
define = { ROWS = "A_dim0", DEPTH = "A_dim1", COLUMNS = "B_dim1" }

[workspace]
panels = { dtype = "float32", shape = ["cdiv(B_dim1, 32) * 32", "A_dim1"] }

[[launch]]
kernel = "pack_panels"
args = ["B", "panels"]

[[launch]]
kernel = "multiply_panels"
args = ["A", "panels", "out"]
*/
#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

constexpr int SPAN = 2 * LANES, TILE_ROWS = 6;
constexpr long long PANELS = (COLUMNS + SPAN - 1) / SPAN, BLOCK_ROWS = TILES * TILE_ROWS, GROUP = 8;

static inline long long smaller(long long a, long long b) { return a < b ? a : b; }

extern "C" void pack_panels(const float* B, float* panels) {
#pragma omp parallel for schedule(static)
    for (long long k = 0; k < DEPTH; ++k) {
        constexpr long long WHOLE = COLUMNS / SPAN;
        const float* from = B + k * COLUMNS;
        for (long long panel = 0; panel < WHOLE; ++panel) {
            vec* to = (vec*)(panels + (panel * DEPTH + k) * SPAN);
            to[0] = *(const vec*)(from + panel * SPAN);
            to[1] = *(const vec*)(from + panel * SPAN + LANES);
        }
        for (long long column = WHOLE * SPAN; column < PANELS * SPAN; ++column)
            panels[(WHOLE * DEPTH + k) * SPAN + column % SPAN] = column < COLUMNS ? from[column] : 0;
    }
}

// Adds one slice of the sum to a tile of the output. Rows past the last repeat it, and are not stored.
static inline void multiply_tile(const float* A, const float* panel, float* out, long long row, long long column,
                                 long long start) {
    const float* a[TILE_ROWS];
    for (int r = 0; r < TILE_ROWS; ++r) a[r] = A + smaller(row + r, ROWS - 1) * DEPTH;
    vec left[TILE_ROWS] = {}, right[TILE_ROWS] = {};
    const long long end = smaller(start + SLICE, DEPTH);
#pragma GCC unroll 2
    for (long long k = start; k < end; ++k) {
        const vec b0 = *(const vec*)(panel + k * SPAN), b1 = *(const vec*)(panel + k * SPAN + LANES);
#pragma GCC unroll 6
        for (int r = 0; r < TILE_ROWS; ++r) {
            left[r] += a[r][k] * b0;
            right[r] += a[r][k] * b1;
        }
    }
#pragma GCC unroll 6
    for (int r = 0; r < TILE_ROWS; ++r) {
        if (row + r >= ROWS) continue;
        float* to = out + (row + r) * COLUMNS + column;
        if (column + SPAN <= COLUMNS) {
            *(vec*)to = start ? *(vec*)to + left[r] : left[r];
            *(vec*)(to + LANES) = start ? *(vec*)(to + LANES) + right[r] : right[r];
        } else {
            const vec sums[2] = {left[r], right[r]};
            for (int j = 0; j < COLUMNS % SPAN; ++j) to[j] = (start ? to[j] : 0) + sums[j / LANES][j % LANES];
        }
    }
}

extern "C" void multiply_panels(const float* A, const float* panels, float* out) {
#pragma omp parallel for collapse(2) schedule(dynamic)
    for (long long top = 0; top < ROWS; top += BLOCK_ROWS)
        for (long long first = 0; first < PANELS; first += GROUP)
            for (long long start = 0; start < DEPTH; start += SLICE)
                for (long long panel = first; panel < smaller(first + GROUP, PANELS); ++panel)
                    for (long long row = top; row < smaller(top + BLOCK_ROWS, ROWS); row += TILE_ROWS)
                        multiply_tile(A, panels + panel * DEPTH * SPAN, out, row, panel * SPAN, start);
}
