// idea: Direct convolution in plain fp32 for any size. A block works out 16 x 16 pixels of 32 filters from an input
//   patch in shared memory, then pools them there into 7 x 7, so the convolution's own output is never written.
// category: memory
// precision: fp32
/* plan
requires = [
  "conv1_weight_dim1 == x_dim1", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11",
  "out_dim2 == (x_dim2 - 15) // 8 + 1", "out_dim3 == (x_dim3 - 15) // 8 + 1",
]
tune = { BLOCKS_PER_SM = [4, 3] }

[define]
FILTERS = 32
TILE = 7
TILES_X = "cdiv(out_dim3, TILE)"
TILES_Y = "cdiv(out_dim2, TILE)"
SLICES = "cdiv(out_dim1, FILTERS)"

[[launch]]
kernel = "convolve"
grid = ["x_dim0 * TILES_Y * TILES_X * SLICES"]
block = [128]
args = ["x", "conv1_weight", "conv1_bias", "out"]
*/
constexpr int HEIGHT = x_dim2, WIDTH = x_dim3, THREADS = 128;
constexpr int PATCH_ROWS = 15 * 4 + 11, PATCH_PITCH = 72, WEIGHT_PITCH = FILTERS + 4;

// With `inside` false nothing is read, and a zero is stored.
__device__ __forceinline__ void copy_async(float* to, const float* from, bool inside) {
  const unsigned address = __cvta_generic_to_shared(to);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(inside * 4) : "memory");
}

// Unlike fmaxf, this passes a NaN on, as PyTorch's ReLU and max-pool do.
__device__ __forceinline__ float larger(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
convolve(const float* __restrict__ x, const float* __restrict__ weight, const float* __restrict__ bias,
         float* __restrict__ out) {
  __shared__ __align__(16) float shared[PATCH_ROWS * PATCH_PITCH + 121 * WEIGHT_PITCH];
  float *patch = shared, *weights = shared + PATCH_ROWS * PATCH_PITCH;
  const int first_filter = blockIdx.x % SLICES * FILTERS, left = blockIdx.x / SLICES % TILES_X * TILE;
  const int top = blockIdx.x / (SLICES * TILES_X) % TILES_Y * TILE, image = blockIdx.x / (SLICES * TILES_X * TILES_Y);
  // Neighbouring lanes take neighbouring columns, which the stride of 4 turns into 16-byte loads without conflicts.
  const int column = threadIdx.x % 16, row = threadIdx.x / 16 % 4 * 4, filter = threadIdx.x / 64 * 16;

  float sum[4][16] = {};
  for (int channel = 0; channel < x_dim1; channel++) {
    const float* plane = x + (image * x_dim1 + channel) * HEIGHT * WIDTH;
    for (int i = threadIdx.x; i < PATCH_ROWS * PATCH_PITCH; i += THREADS) {
      const int down = top * 8 - 2 + i / PATCH_PITCH, across = left * 8 - 2 + i % PATCH_PITCH;
      const bool inside = unsigned(down) < HEIGHT && unsigned(across) < WIDTH;
      copy_async(patch + i, plane + (inside ? down * x_dim3 + across : 0), inside);
    }
    for (int i = threadIdx.x / 32 * 8 + threadIdx.x % 8, tap = threadIdx.x / 8 % 4; tap < 121; tap += 4) {
      const bool inside = first_filter + i < out_dim1;
      const float* from = weight + (inside ? ((first_filter + i) * x_dim1 + channel) * 121 + tap : 0);
      copy_async(weights + tap * WEIGHT_PITCH + i, from, inside);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();

#pragma unroll 1
    for (int tap_row = 0; tap_row < 11; tap_row++) {
      __align__(16) float taps[4][12], w[16];
#pragma unroll
      for (int i = 0; i < 12; i++) {
        const float* line = patch + (4 * (row + i / 3) + tap_row) * PATCH_PITCH;
        reinterpret_cast<float4*>(taps)[i] = reinterpret_cast<const float4*>(line)[column + i % 3];
      }
#pragma unroll
      for (int tap = 0; tap < 11; tap++) {
        const float* from = weights + (tap_row * 11 + tap) * WEIGHT_PITCH + filter;
#pragma unroll
        for (int i = 0; i < 4; i++) reinterpret_cast<float4*>(w)[i] = reinterpret_cast<const float4*>(from)[i];
#pragma unroll
        for (int i = 0; i < 64; i++) sum[i / 16][i % 16] = fmaf(taps[i / 16][tap], w[i % 16], sum[i / 16][i % 16]);
      }
    }
    __syncthreads();
  }

  const auto convolved = reinterpret_cast<float(*)[16][17]>(shared);
#pragma unroll
  for (int i = 0; i < 64; i++) convolved[filter + i % 16][row + i / 16][column] = sum[i / 16][i % 16];
  __syncthreads();
  for (int i = threadIdx.x; i < FILTERS * 49; i += THREADS) {
    const int f = i / 49, down = i / 7 % 7, across = i % 7;
    if (first_filter + f >= out_dim1 || top + down >= out_dim2 || left + across >= out_dim3) continue;
    float best = convolved[f][2 * down][2 * across];
#pragma unroll
    for (int j = 1; j < 9; j++) best = larger(best, convolved[f][2 * down + j / 3][2 * across + j % 3]);
    out[((image * out_dim1 + first_filter + f) * out_dim2 + top + down) * out_dim3 + left + across] =
        larger(best + bias[first_filter + f], 0.f);
  }
}
