// idea: fp16 weights stay in registers while four-row slabs, scaled by a power of two, stream past them. The
//   convolution is 3x3 over 4x4 patches on mma.sync m16n8k16, with three rolling rows pooled in registers.
// category: compute
// precision: tf32
/* plan
requires = [
  "conv1_weight_dim1 == x_dim1", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11",
  "out_dim2 == (x_dim2 - 15) // 8 + 1", "out_dim3 == (x_dim3 - 15) // 8 + 1",
  "x_dim1 == 3", "x_dim3 % 4 == 0", "x_dim3 <= 224", "x_dim2 <= 65536", "out_dim1 % FILTERS == 0",
]
tune = { RING = [4, 2] }

[define]
FILTERS = 96
SLICES = "out_dim1 // FILTERS"
BLOCKS = "min(max(SM_COUNT // SLICES, 1), x_dim0 * out_dim2)"

[workspace]
packed = { dtype = "int32", shape = ["SLICES", 27, 768] }
factors = { dtype = "float32", shape = ["SLICES", 4] }

[[launch]]
kernel = "pack_weights"
grid = [27, "SLICES"]
block = [768]
args = ["conv1_weight", "packed", "factors"]

[[launch]]
kernel = "convolve"
grid = ["BLOCKS", "SLICES"]
block = [256]
args = ["x", "packed", "factors", "conv1_bias", "out"]
*/
using u32 = unsigned;
constexpr int HEIGHT = x_dim2, WIDTH = x_dim3, OUT_HEIGHT = out_dim2, OUT_WIDTH = out_dim3;
constexpr int PLANE = OUT_HEIGHT * OUT_WIDTH;
constexpr int PITCH = 60;         // chunks of four halves in a line
constexpr int SLAB = 12 * PITCH;  // chunks in a slab: 3 channels of 4 rows
constexpr int TILE_PITCH = 28;

__device__ __forceinline__ float power_of_two(int exponent) { return __int_as_float((exponent + 127) << 23); }

__device__ __forceinline__ float finite_size(float value) {
  const float size = fabsf(value);
  return size <= FLT_MAX ? size : 0.f;
}

__device__ __forceinline__ u32 to_halves(float low, float high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// Unlike fmaxf, this passes a NaN on, as PyTorch's ReLU and max-pool do.
__device__ __forceinline__ float larger(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Slab n passes through place n % RING, whose two mbarriers tell when it is full and when it is free again.
struct Ring {
  uint2 slabs[RING * SLAB];
  unsigned long long full[RING], free[RING];
  float unscales[RING];
};

__device__ __forceinline__ u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

__device__ __forceinline__ void arrive(unsigned long long& barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }"
               ::"r"(shared_address(&barrier)) : "memory");
}

__device__ __forceinline__ void wait(unsigned long long& barrier, u32 lap) {
  for (u32 done;; __nanosleep(20)) {
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(shared_address(&barrier)), "r"(lap & 1) : "memory");
    if (done) break;
  }
  __syncwarp();
}

__device__ __forceinline__ void producer_barrier() { asm volatile("bar.sync 2, 64;" ::: "memory"); }

// A block packs fragment (channel, ky, kx) for all six warps, one word a thread.
extern "C" __global__ void __launch_bounds__(768)
pack_weights(const float* __restrict__ weight, u32* __restrict__ packed, float* __restrict__ factors) {
  __shared__ u32 maxima[24];
  const int id = threadIdx.x, fragment = blockIdx.x;
  const int channel = fragment / 9, ky = fragment / 3 % 3, kx = fragment % 3;
  weight += blockIdx.y * FILTERS * 363 + channel * 121;

  const int word = id % 4, lane = id / 4 % 32;
  const int filter = id / 128 * 16 + lane / 4 + word % 2 * 8;
  const int row = 4 * ky + lane % 4, column = 4 * kx + word / 2 * 2;
  const float low = row < 11 ? weight[filter * 363 + row * 11 + column] : 0.f;
  const float high = row < 11 && column + 1 < 11 ? weight[filter * 363 + row * 11 + column + 1] : 0.f;

  float seen[16];
#pragma unroll
  for (int i = 0; i < 16; i++) seen[i] = weight[(id / 128 + 6 * i) * 363 + min(id % 128, 120)];
  float most = 0.f;
#pragma unroll
  for (int i = 0; i < 16; i++) most = fmaxf(most, finite_size(seen[i]));
  u32 bits = __reduce_max_sync(~0u, __float_as_uint(most));
  if (id % 32 == 0) maxima[id / 32] = bits;
  __syncthreads();
  bits = __reduce_max_sync(~0u, maxima[min(id % 32, 23)]);

  const int exponent = max(int(bits >> 23) - 127 - 14, -120);
  const float scale = power_of_two(-exponent);
  packed[(blockIdx.y * 27 + fragment) * 768 + id] = to_halves(low * scale, high * scale);
  if (id == 0 && fragment % 9 == 0) factors[blockIdx.y * 4 + channel] = power_of_two(exponent);
}

// ---- Warps 6 and 7: load, scale and round the slabs ----

// Slab s is rows 4s - 2 to 4s + 1. A thread takes four columns of all twelve lines.
__device__ __forceinline__ void load_slab(float4 (&to)[12], const float* __restrict__ x, int image, int slab, int last,
                                          int id) {
  const float* base = x + image * 3ll * HEIGHT * WIDTH;
  const int top = 4 * slab - 2;
  const float* from = base + (top * WIDTH + 4 * id);
#pragma unroll
  for (int r = 0; r < 4; r++) {
    const bool inside = 4 * id < WIDTH && top + r >= 0 && top + r < HEIGHT;
#pragma unroll
    for (int c = 0; c < 3; c++) {
      float4 value = make_float4(0.f, 0.f, 0.f, 0.f);
      if (inside) value = __ldg(reinterpret_cast<const float4*>(from + (c * HEIGHT + r) * WIDTH));
      to[c * 4 + r] = value;
    }
  }
  // Ask L2 for the slab after this one.
  const int row = top + 4 + id / 16, column = id % 16 * 16;
  if (slab < last && row < HEIGHT && column < WIDTH) {
#pragma unroll
    for (int c = 0; c < 3; c++)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(base + ((c * HEIGHT + row) * WIDTH + column)));
  }
}

__device__ __forceinline__ void produce(const float* __restrict__ x, const float* __restrict__ factors, Ring& ring,
                                        u32 (&maxima)[2][2], int first, int end) {
  const int id = threadIdx.x - 192;
  int image = first / OUT_HEIGHT;
  const int start = first % OUT_HEIGHT, count = min(OUT_HEIGHT - start, end - first);
  int slab = 2 * start, last = 2 * (start + count) + 2, left = end - first - count;
  float4 next[12];
  load_slab(next, x, image, slab, last, id);
  const float factor[3] = {factors[0], factors[1], factors[2]};

  u32 made = 0;
  int shift = 0;
  bool fresh = true, more = true;
#pragma unroll 1
  while (more) {
    float4 v[12];
#pragma unroll
    for (int i = 0; i < 12; i++) {
      const float f = factor[i / 4];
      v[i] = make_float4(next[i].x * f, next[i].y * f, next[i].z * f, next[i].w * f);
    }

    const bool reset = fresh;
    fresh = false;
    if (slab < last) {
      slab++;
    } else if (left > 0) {
      const int rows = left < OUT_HEIGHT ? left : int(out_dim2);
      image++;
      left -= rows;
      slab = 0;
      last = 2 * rows + 2;
      fresh = true;
    } else {
      more = false;
    }
    if (more) load_slab(next, x, image, slab, last, id);

    float m0 = 0.f, m1 = 0.f, m2 = 0.f, m3 = 0.f;  // fmaxf skips a NaN
#pragma unroll
    for (int i = 0; i < 12; i++) {
      m0 = fmaxf(m0, fabsf(v[i].x));
      m1 = fmaxf(m1, fabsf(v[i].y));
      m2 = fmaxf(m2, fabsf(v[i].z));
      m3 = fmaxf(m3, fabsf(v[i].w));
    }
    u32 bits = __reduce_max_sync(~0u, __float_as_uint(fmaxf(fmaxf(m0, m1), fmaxf(m2, m3))));
    if (bits >= 0x7f800000u) {  // rare: an infinity must not set the scale
      float most = 0.f;
#pragma unroll
      for (int i = 0; i < 12; i++)
        most = fmaxf(most, fmaxf(fmaxf(finite_size(v[i].x), finite_size(v[i].y)),
                                 fmaxf(finite_size(v[i].z), finite_size(v[i].w))));
      bits = __reduce_max_sync(~0u, __float_as_uint(most));
    }
    if (id % 32 == 0) maxima[made % 2][id / 32] = bits;
    __syncwarp();
    producer_barrier();
    const int exponent = int(max(maxima[made % 2][0], maxima[made % 2][1]) >> 23) - 127;
    if (reset || exponent + shift >= 15) shift = min(12 - exponent, 120);
    const float scale = power_of_two(shift);
    const u32 place = made % u32(RING);
    if (made >= RING) wait(ring.free[place], made / u32(RING) - 1);
    if (id == 0) ring.unscales[place] = power_of_two(-shift);

    if (4 * id < WIDTH) {
      u32* to = reinterpret_cast<u32*>(ring.slabs + place * SLAB) + 2 * id + 1;  // after two zeros
#pragma unroll
      for (int i = 0; i < 12; i++) {
        to[i * 2 * PITCH] = to_halves(v[i].x * scale, v[i].y * scale);
        to[i * 2 * PITCH + 1] = to_halves(v[i].z * scale, v[i].w * scale);
      }
    }
    arrive(ring.full[place]);
    made++;
  }
}

// ---- Warps 0 to 5: multiply and pool ----

__device__ __forceinline__ void mma(float (&d)[4], const uint4& a, u32 b0, u32 b1, float c0, float c1, float c2,
                                    float c3) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%10,%11,%12,%13};"
      : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "f"(c0), "f"(c1), "f"(c2), "f"(c3));
}

// Adds slab s to conv rows s - LOW to s - HIGH. Afterwards d[ky] is row s - ky: the first mma of each accumulator
// reads the one before it, which rolls the rows for nothing.
template <int LOW, int HIGH>
__device__ __forceinline__ void multiply(float (&d)[3][7][4], const uint4 (&w)[27], const uint2* window,
                                         Ring& ring, u32& used, float& unscale, u32 keep) {
  const u32 place = used % u32(RING);
  wait(ring.full[place], used++ / u32(RING));
  const float published = ring.unscales[place];
  if (HIGH > 0) {
    if (__builtin_expect(__any_sync(~0u, published != unscale), 0)) {
      const float ratio = unscale * __uint_as_float(0x7f000000u - __float_as_uint(published));
#pragma unroll
      for (int ky = (LOW > 0 ? LOW - 1 : 0); ky < HIGH; ky++) {
#pragma unroll
        for (int j = 0; j < 7; j++) {
#pragma unroll
          for (int i = 0; i < 4; i++) d[ky][j][i] *= ratio;
        }
      }
    }
  }
  unscale = published;
  const uint2* whole = window + place * SLAB;

#pragma unroll
  for (int c = 0; c < 3; c++) {
#pragma unroll
    for (int m = 0; m < 9; m++) {
      const uint2 b = whole[c * 4 * PITCH + m];
      const uint2 z = make_uint2(b.x & keep, b.y & keep);  // a zero weight would not do: it would spread a NaN
#pragma unroll
      for (int kx = 0; kx < 3; kx++) {
        const int j = m - kx;
        if (j >= 0 && j < 7) {
#pragma unroll
          for (int ky = HIGH; ky >= LOW; ky--) {
            const u32 b0 = ky == 2 ? z.x : b.x;
            const u32 b1 = (ky == 2 ? z.y : b.y) & (kx == 2 ? 0xffffu : 0xffffffffu);
            const bool opens = c == 0 && kx == 0;
            const int from = opens && ky > 0 ? ky - 1 : ky;
            if (opens && ky == 0)
              mma(d[ky][j], w[c * 9 + ky * 3 + kx], b0, b1, 0.f, 0.f, 0.f, 0.f);
            else
              mma(d[ky][j], w[c * 9 + ky * 3 + kx], b0, b1, d[from][j][0], d[from][j][1], d[from][j][2],
                  d[from][j][3]);
          }
        }
      }
    }
  }
  arrive(ring.free[place]);
}

// Pools a finished conv row, of which a thread has pixels 14t to 14t + 13 for filters g and g + 8.
__device__ __forceinline__ void finish(const float (&row)[7][4], float (&above)[2][7], const float (&bias)[2],
                                       float unscale, bool even, bool stores, float* tile, float*& to,
                                       int lane) {
  float across[2][7];
#pragma unroll
  for (int h = 0; h < 2; h++) {
    float v[15];
#pragma unroll
    for (int j = 0; j < 7; j++) {
      v[j] = row[j][2 * h];
      v[j + 7] = row[j][2 * h + 1];
    }
    v[14] = __shfl_down_sync(~0u, v[0], 1);  // wrong for t = 3, where it only feeds column 27
#pragma unroll
    for (int i = 0; i < 7; i++) across[h][i] = larger(larger(v[2 * i], v[2 * i + 1]), v[2 * i + 2]) * unscale;
  }

  if (even) {
    if (stores) {
      float* mine = tile + lane / 4 * TILE_PITCH + lane % 4 * 7;
#pragma unroll
      for (int h = 0; h < 2; h++) {
#pragma unroll
        for (int i = 0; i < 7; i++)
          mine[h * 8 * TILE_PITCH + i] = larger(larger(above[h][i], across[h][i]) + bias[h], 0.f);
      }
      __syncwarp();
      if (lane < OUT_WIDTH) {
        float values[16];
#pragma unroll
        for (int f = 0; f < 16; f++) values[f] = tile[f * TILE_PITCH + lane];
#pragma unroll
        for (int f = 0; f < 16; f++) to[f * PLANE] = values[f];
      }
      __syncwarp();
      to += OUT_WIDTH;
    }
#pragma unroll
    for (int h = 0; h < 2; h++) {
#pragma unroll
      for (int i = 0; i < 7; i++) above[h][i] = across[h][i];
    }
  } else {
#pragma unroll
    for (int h = 0; h < 2; h++) {
#pragma unroll
      for (int i = 0; i < 7; i++) above[h][i] = larger(above[h][i], across[h][i]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(256, 1)
convolve(const float* __restrict__ x, const uint4* __restrict__ packed, const float* __restrict__ factors,
         const float* __restrict__ biases, float* __restrict__ out) {
  __shared__ __align__(128) Ring ring;
  __shared__ float tiles[6 * 16 * TILE_PITCH];
  __shared__ u32 maxima[2][2];

  for (int i = threadIdx.x; i < RING * SLAB; i += 256) ring.slabs[i] = make_uint2(0u, 0u);
  if (threadIdx.x < RING) {
    asm volatile("mbarrier.init.shared.b64 [%0], 64;" ::"r"(shared_address(ring.full + threadIdx.x)) : "memory");
    asm volatile("mbarrier.init.shared.b64 [%0], 192;" ::"r"(shared_address(ring.free + threadIdx.x)) : "memory");
  }
  __syncthreads();

  const int lane = threadIdx.x % 32;
  const int warp = __shfl_sync(~0u, int(threadIdx.x / 32), 0);
  const int first = int(blockIdx.x * x_dim0 * out_dim2 / BLOCKS);
  const int end = int((blockIdx.x + 1) * x_dim0 * out_dim2 / BLOCKS);

  if (warp >= 6) {
    produce(x, factors + blockIdx.y * 4, ring, maxima, first, end);
    return;
  }

  uint4 w[27];
#pragma unroll
  for (int i = 0; i < 27; i++) w[i] = packed[(blockIdx.y * 27 + i) * 192 + threadIdx.x];
  const int filter = blockIdx.y * int(FILTERS) + warp * 16;
  const float bias[2] = {biases[filter + lane / 4], biases[filter + lane / 4 + 8]};
  const uint2* window = ring.slabs + lane % 4 * PITCH + lane / 4 * 7;
  const u32 keep = lane % 4 == 3 ? 0u : ~0u;
  float* tile = tiles + warp * 16 * TILE_PITCH;

  u32 used = 0;
#pragma unroll 1
  for (int at = first; at < end;) {
    // A run of `count` pooled rows of one image takes 2 * count + 3 slabs.
    const int image = at / OUT_HEIGHT, start = at % OUT_HEIGHT;
    const int count = min(OUT_HEIGHT - start, end - at);
    at += count;
    float* to = out + (image * out_dim1 + filter) * PLANE + start * OUT_WIDTH + lane;
    float d[3][7][4] = {};
    float above[2][7] = {};
    float unscale = 0.f;

    multiply<0, 0>(d, w, window, ring, used, unscale, keep);
    multiply<0, 1>(d, w, window, ring, used, unscale, keep);
#pragma unroll 1
    for (int row = 0; row < 2 * count - 1; row++) {
      multiply<0, 2>(d, w, window, ring, used, unscale, keep);
      finish(d[2], above, bias, unscale, (row & 1) == 0, row > 0, tile, to, lane);
    }
    multiply<1, 2>(d, w, window, ring, used, unscale, keep);
    finish(d[2], above, bias, unscale, false, false, tile, to, lane);
    multiply<2, 2>(d, w, window, ring, used, unscale, keep);
    finish(d[2], above, bias, unscale, true, true, tile, to, lane);
  }
}
