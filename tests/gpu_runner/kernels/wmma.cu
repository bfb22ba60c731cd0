/* plan
[[launch]]
kernel = "matmul"
grid = ["out_dim1 // 16", "out_dim0 // 16"]
block = [32]
args = ["A", "B", "out"]
*/
// One TF32 tensor-core tile for each warp.
#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void matmul(const float* A, const float* B, float* out) {
  fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
  fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> b;
  fragment<accumulator, 16, 16, 8, float> sum;
  fill_fragment(sum, 0);
  for (int k = 0; k < A_dim1; k += 8) {
    load_matrix_sync(a, A + blockIdx.y * 16 * A_dim1 + k, A_dim1);
    load_matrix_sync(b, B + k * B_dim1 + blockIdx.x * 16, B_dim1);
    for (float& value : a.x) value = __float_to_tf32(value);
    for (float& value : b.x) value = __float_to_tf32(value);
    mma_sync(sum, a, b, sum);
  }
  store_matrix_sync(out + blockIdx.y * 16 * out_dim1 + blockIdx.x * 16, sum, out_dim1, mem_row_major);
}
