// idea: Scale each tile and each input channel's weights by powers of two, and round them to fp16, which has tf32's
//   mantissa at twice its rate. The weights stay in registers; one warpgroup converts while two take turns at wgmma.
// category: precision
// precision: tf32
/* plan
arch = ["sm_90a"]
requires = [
  "x_dim1 == 3", "conv1_weight_dim1 == 3", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11", "out_dim1 == 96",
  "out_dim2 == (x_dim2 - 7) // 4 + 1", "out_dim3 == (x_dim3 - 7) // 4 + 1",
  "x_dim3 % 4 == 0", "out_dim3 >= 32", "out_dim3 <= 55",
  "x_numel < 2147483648", "out_numel < 2147483648", "x_dim0 * out_dim2 * BLOCKS < 4294967296",
]
tune = { PREFETCH = [4, 2, 0] }

[define]
SMEM_BYTES = "2 * 21504 + 43776 + 139392 + 256"
BLOCKS = "min(x_dim0 * out_dim2, SM_COUNT * cdiv(x_dim0, SM_COUNT))"

[[launch]]
kernel = "conv_main"
grid = ["BLOCKS"]
block = [384]
shared = "SMEM_BYTES"
args = ["x", "conv1_weight", "conv1_bias", "out"]
*/
#include <cuda_fp16.h>

constexpr int NPF = (int)PREFETCH;      // slabs prefetched to L2 during the repack
constexpr int NBLK = (int)BLOCKS;       // so many that no block has more than an image's rows
constexpr int IH = (int)x_dim2, IW = (int)x_dim3, OH = (int)out_dim2, OW = (int)out_dim3;
constexpr int PLANE = OH * OW;
constexpr int NROWS = (int)x_dim0 * OH;
constexpr int RAW_ROW = 4 * IW;         // bytes
constexpr int RAW_CH = 8 * 896;         // bytes of one raw channel, at the widest
constexpr int RAW_STAGE = 3 * RAW_CH;   // 21504
constexpr int H_PLANE = 4 * 57 * 16;    // 3648
constexpr int H_CH = 2 * H_PLANE;       // 7296
constexpr int H_BUF = 3 * H_CH;         // 21888
constexpr int SROW = 144;               // floats in a staging row
constexpr int W_GROUP = 4 * 363 * 4;    // 5808: four filters
constexpr int W_CHUNK = 264;            // floats that one block prefetches
constexpr int OFF_H = 2 * RAW_STAGE;
constexpr int OFF_S = OFF_H + 2 * H_BUF;  // the raw weights first, then the staging tile
constexpr int OFF_M = OFF_S + 24 * W_GROUP;
constexpr int OFF_RAWBAR = OFF_M;       // 2 barriers
constexpr int OFF_WBAR = OFF_M + 16;    // 6 barriers
constexpr int OFF_EXPBAR = OFF_M + 64;  // 2 barriers, one for each consumer
constexpr int OFF_FULL = OFF_M + 80;
constexpr int OFF_EMPTY = OFF_M + 96;
constexpr int OFF_SCALE = OFF_M + 112;
constexpr int OFF_RED = OFF_M + 128;
constexpr int OFF_WEXP = OFF_M + 160;   // int [3][2][4], three of each four used
constexpr int ISSUER = 352;             // lane 0 of consumer 1's idle warp
static_assert(OFF_M + 256 == SMEM_BYTES, "shared memory layout");
static_assert(48 * SROW * 4 <= 8 * W_GROUP, "consumer 0 stages over its own weights only");

// Output channel held by matrix row R (0..95).
__device__ __forceinline__ int chan_of(int R) {
    return (R & 96) + ((R >> 2) & 7) + 8 * (R & 3);
}
__device__ __forceinline__ float two_to(int e) { return __int_as_float((e + 127) << 23); }
// The exponent of a non-negative float, given its bits.
__device__ __forceinline__ int exponent_of(int bits) { return max(-100, (bits >> 23) - 127); }

__device__ __forceinline__ uint32_t pack_h2(float lo, float hi) {
    uint32_t r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}
__device__ __forceinline__ uint32_t mul_h2(uint32_t a, uint32_t b) {
    uint32_t r;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b));
    return r;
}
__device__ __forceinline__ uint4 rescale4(const uint32_t (&p)[4], uint32_t r) {
    return make_uint4(mul_h2(p[0], r), mul_h2(p[1], r), mul_h2(p[2], r), mul_h2(p[3], r));
}
__device__ __forceinline__ void mb_init(uint32_t bar, uint32_t count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(bar), "r"(count) : "memory");
}
__device__ __forceinline__ void mb_arrive(uint32_t bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory");
}
__device__ __forceinline__ void mb_expect(uint32_t bar, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
__device__ __forceinline__ void mb_wait(uint32_t bar, uint32_t parity) {
    uint32_t ok;
    do {
        asm volatile(
            "{\n.reg .pred p;\n"
            "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
            "selp.u32 %0, 1, 0, p;\n}\n"
            : "=r"(ok)
            : "r"(bar), "r"(parity)
            : "memory");
    } while (!ok);
}
__device__ __forceinline__ void fence_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
__device__ __forceinline__ void bulk_load(uint32_t dst, const float* src, uint32_t bytes, uint32_t bar) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(dst), "l"(src), "r"(bytes), "r"(bar)
                 : "memory");
}
__device__ __forceinline__ void bulk_prefetch(const float* src, uint32_t bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(src), "r"(bytes) : "memory");
}

// A 16-byte global store, made if a > b.
__device__ __forceinline__ void store_if_gt(float* p, const float4& v, int a, int b) {
    asm volatile(
        "{\n.reg .pred p;\n"
        "setp.gt.s32 p, %5, %6;\n"
        "@p st.global.v4.f32 [%0], {%1, %2, %3, %4};\n}\n"
        ::"l"(p), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "r"(a), "r"(b)
        : "memory");
}

// A block's slabs, of eight input rows each. Slabs 0 .. split-1 are in image n0 and start at
// input row top; the others are in image n0 + 1 and start at row -2.
// A tile needs two consecutive slabs of one segment.
struct Slabs {
    int n0, top, split;
};
__device__ __forceinline__ int slab_top(const Slabs& sg, int i) {
    return 8 * i + (i < sg.split ? sg.top : -2 - 8 * sg.split);
}
__device__ __forceinline__ void load_slab(const float* x, const Slabs& sg, int i, uint32_t dst, uint32_t bar) {
    const int n = sg.n0 + (i < sg.split ? 0 : 1);
    const int y0 = slab_top(sg, i);
    const int lo = max(0, -y0);
    const int hi = min(8, IH - y0);
    const uint32_t bytes = (uint32_t)(hi - lo) * RAW_ROW;
    const float* src = x + (n * 3 * IH + y0 + lo) * IW;
    mb_expect(bar, 3u * bytes);
#pragma unroll
    for (int c = 0; c < 3; ++c) bulk_load(dst + c * RAW_CH + lo * RAW_ROW, src + c * IH * IW, bytes, bar);
}
__device__ __forceinline__ void prefetch_slab(const float* x, const Slabs& sg, int i) {
    const int n = sg.n0 + (i < sg.split ? 0 : 1);
    const int y0 = slab_top(sg, i);
    const int lo = max(0, -y0);
    const int hi = min(8, IH - y0);
    const uint32_t bytes = (uint32_t)(hi - lo) * RAW_ROW;
    const float* src = x + (n * 3 * IH + y0 + lo) * IW;
#pragma unroll
    for (int c = 0; c < 3; ++c) bulk_prefetch(src + c * IH * IW, bytes);
}

// One consumer's weights: four groups of four filters for each of its three active warps.
// The order is rotated by block, to spread the requests over L2.
__device__ __forceinline__ void load_weights(const float* w, uint32_t sb, int cw) {
    int p = (int)(blockIdx.x % 3u);
    const int rot = (int)(blockIdx.x / 3u);
#pragma unroll 1
    for (int i = 0; i < 3; ++i) {
        const int fw = 3 * cw + p;
        const uint32_t bar = sb + OFF_WBAR + 8 * fw;
        const int g0 = 8 * (fw >> 1) + (fw & 1);  // chan_of(16 * fw) / 4
        mb_expect(bar, 4u * (uint32_t)W_GROUP);
#pragma unroll
        for (int u = 0; u < 4; ++u) {
            const int g = g0 + 2 * ((u + rot) & 3);
            bulk_load(sb + OFF_S + g * W_GROUP, w + g * (W_GROUP / 4), (uint32_t)W_GROUP, bar);
        }
        if (++p == 3) p = 0;
    }
}

// The reference exponent of each input channel, from consumer 0's filters alone.
// If those are all zero for some channel, consumer 1's filters count too.
__device__ __forceinline__ void weight_exponents(const unsigned char* sm, uint32_t sb, int (&s)[3]) {
    mb_wait(sb + OFF_EXPBAR, 0);
#pragma unroll
    for (int c = 0; c < 3; ++c) {
        const int4 u = *reinterpret_cast<const int4*>(sm + OFF_WEXP + 32 * c);
        s[c] = max(max(u.x, u.y), u.z);
    }
    if (min(min(s[0], s[1]), s[2]) <= -100) {
        mb_wait(sb + OFF_EXPBAR + 8, 0);
#pragma unroll
        for (int c = 0; c < 3; ++c) {
            const int4 u = *reinterpret_cast<const int4*>(sm + OFF_WEXP + 32 * c + 16);
            s[c] = max(max(s[c], u.x), max(u.y, u.z));
        }
    }
    __syncwarp();
}

#define ACC4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ACC8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

__device__ __forceinline__ void mma_step(float (&d)[56], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                         unsigned long long desc, int accumulate) {
    asm volatile(
        "{\n.reg .pred p;\n"
        "setp.ne.b32 p, %61, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n112k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, "
        "%8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, "
        "%24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55}, "
        "{%56, %57, %58, %59}, %60, p, 1, 1, 0;\n}\n"
        : ACC8(0), ACC8(8), ACC8(16), ACC8(24), ACC8(32), ACC8(40), ACC8(48)
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(desc), "r"(accumulate));
}
__device__ __forceinline__ void mma_step(float (&d)[28], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                                         unsigned long long desc, int accumulate) {
    asm volatile(
        "{\n.reg .pred p;\n"
        "setp.ne.b32 p, %33, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n56k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, "
        "%8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, "
        "%24, %25, %26, %27}, "
        "{%28, %29, %30, %31}, %32, p, 1, 1, 0;\n}\n"
        : ACC8(0), ACC8(8), ACC8(16), ACC4(24)
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(desc), "r"(accumulate));
}

// Multiplies one tile (NACC = 56: two rows, NACC = 28: one row) and writes it to the staging tile.
template <int NACC>
__device__ __forceinline__ void multiply_tile(const uint32_t (&a)[27][4], unsigned char* sm, uint32_t sb, int it,
                                              int cw, int lane, bool active, int base, int row0, int ch0,
                                              float bias0, float bias1, float wscale) {
    const int b = it & 1;
    // Defined afresh for each tile, so these registers are free during the copy-out.
    float acc[NACC];
#pragma unroll
    for (int i = 0; i < NACC; ++i) acc[i] = 0.0f;
#pragma unroll
    for (int i = 0; i < NACC; ++i) asm volatile("" : "+f"(acc[i])::"memory");

    mb_wait(sb + OFF_FULL + 8 * b, (it >> 1) & 1);
    const float us = *reinterpret_cast<volatile float*>(sm + OFF_SCALE + 4 * b) * wscale;
    const uint32_t dlo = (((sb + OFF_H + b * H_BUF) & 0x3FFFFu) >> 4) | ((uint32_t)(H_PLANE >> 4) << 16);
    __syncwarp();
    // Wait for this consumer's turn. Consumer 0 takes its first turn without waiting.
    asm volatile(
        "{\n.reg .pred p;\n"
        "setp.ne.b32 p, %1, 0;\n"
        "@p bar.sync %0, 256;\n}\n"
        ::"r"(2 + cw), "r"(it | cw)
        : "memory");

#pragma unroll
    for (int i = 0; i < NACC; ++i) asm volatile("" : "+f"(acc[i])::"memory");
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < 27; ++k) {
        const uint32_t off = (k / 9) * (H_CH >> 4) + ((k % 9) / 3) * 57 + (k % 3);
        const unsigned long long desc = (8ull << 32) | (unsigned long long)(dlo + off);
        mma_step(acc, a[k][0], a[k][1], a[k][2], a[k][3], desc, k != 0 ? 1 : 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("bar.arrive %0, 256;" ::"r"(3 - cw) : "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int i = 0; i < NACC; ++i) asm volatile("" : "+f"(acc[i])::"memory");
    mb_arrive(sb + OFF_EMPTY + 8 * b);

    if (active) {
        // A channel's row is shifted by its place within a 128-byte line of the output.
        float* const stage = reinterpret_cast<float*>(sm + OFF_S);
        const int q = lane & 3;
        const int sh0 = base + PLANE % 32 * ch0;
        float* const p0 = stage + row0 * SROW + (sh0 & 31) + 2 * q;
        float* const p1 = stage + (row0 + 8) * SROW + ((sh0 + 2 * PLANE) & 31) + 2 * q;
#pragma unroll
        for (int jj = 0; jj < NACC / 4; ++jj) {
#pragma unroll
            for (int e = 0; e < 2; ++e) {
                // The tile's second row starts at its column 57.
                const int col = 8 * jj + e - (jj >= 7 ? 57 : 0);
                const int pos = col + (jj >= 7 ? OW : 0);
                if ((col >= 0 || col + 2 * q >= 0) && (col + 6 < OW || col + 2 * q < OW)) {
                    p0[pos] = fmaf(acc[4 * jj + e], us, bias0);
                    p1[pos] = fmaf(acc[4 * jj + 2 + e], us, bias1);
                }
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(384, 1)
conv_main(const float* __restrict__ x, const float* __restrict__ w, const float* __restrict__ bias,
          float* __restrict__ out) {
    extern __shared__ __align__(128) unsigned char smem[];
    const uint32_t sb = (uint32_t)__cvta_generic_to_shared(smem);
    const int tid = threadIdx.x;
    const int lane = tid & 31;
    const int wg = __shfl_sync(0xffffffffu, tid >> 7, 0);

    // This block's output rows, counted over all images, as one or two segments.
    const int rbeg = (int)(blockIdx.x * (unsigned)NROWS / (unsigned)NBLK);
    const int rend = (int)((blockIdx.x + 1u) * (unsigned)NROWS / (unsigned)NBLK);
    const int n0 = (int)((unsigned)rbeg / OH);
    const int oy0 = rbeg - OH * n0;
    const int lenA = min(rend - rbeg, OH - oy0);
    Slabs sg;
    sg.n0 = n0;
    sg.top = 4 * oy0 - 2;
    sg.split = ((lenA + 1) >> 1) + 1;
    const int lenB = rend - rbeg - lenA;
    const int nsl = sg.split + (lenB > 0 ? ((lenB + 1) >> 1) + 1 : 0);  // slabs in this block's range

    // Between them, the blocks bring all the weights to L2 at once.
    if (tid == 32 && blockIdx.x < conv1_weight_numel / W_CHUNK) bulk_prefetch(w + blockIdx.x * W_CHUNK, 4 * W_CHUNK);
    if (tid == ISSUER) {
#pragma unroll
        for (int b = 0; b < 2; ++b) {
            mb_init(sb + OFF_RAWBAR + 8 * b, 1);
            mb_init(sb + OFF_FULL + 8 * b, 128);
            mb_init(sb + OFF_EMPTY + 8 * b, 256);
            mb_init(sb + OFF_EXPBAR + 8 * b, 96);
        }
#pragma unroll
        for (int p = 0; p < 6; ++p) mb_init(sb + OFF_WBAR + 8 * p, 1);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        fence_async();
        load_slab(x, sg, 0, sb, sb + OFF_RAWBAR);
    }
    __syncthreads();
    // Only consumer 1, whose weights come last anyway, can be held up by these requests.
    if (tid == ISSUER) {
        load_weights(w, sb, 0);
        load_slab(x, sg, 1, sb + RAW_STAGE, sb + OFF_RAWBAR + 8);
        load_weights(w, sb, 1);
    }
    __syncwarp();

    if (wg == 0) {
        // ------------------------------ loader and converter ------------------------------
        asm volatile("setmaxnreg.dec.sync.aligned.u32 104;");
        if (tid < 48) {
            // The left and right padding, never overwritten.
            const int plane = tid >> 2, Y = tid & 3;
            const int X = (plane & 1) ? 56 : 0;
            *reinterpret_cast<uint4*>(smem + OFF_H + plane * H_PLANE + (Y * 57 + X) * 16) = make_uint4(0u, 0u, 0u, 0u);
        }
        __syncwarp();
        const int ct = min(tid, 111);  // the 16 spare threads mirror thread 111 and write no fp16
        const int yb = ct >= 56 ? 1 : 0;
        const int j = ct - yb * 56;

        uint32_t oa[3][4], ob[3][4];
        int oe[3], we[3];
#pragma unroll
        for (int c = 0; c < 3; ++c) {
            oe[c] = -100;
            we[c] = 0;
#pragma unroll
            for (int r = 0; r < 4; ++r) {
                oa[c][r] = 0u;
                ob[c][r] = 0u;
            }
        }
        int it = 0;
#pragma unroll 1
        for (int i = 0; i < nsl; ++i) {
            const int s = i & 1;
            const unsigned char* const src = smem + s * RAW_STAGE + yb * (4 * RAW_ROW) + j * 16;
            const int y0 = slab_top(sg, i) + 4 * yb;
            mb_wait(sb + OFF_RAWBAR + 8 * s, (i >> 1) & 1);

            // Packed with the exponent of x alone, so this does not depend on the weights.
            uint32_t na[3][4], nb[3][4];
            int ne[3];
#pragma unroll
            for (int c = 0; c < 3; ++c) {
                float4 v[4];
#pragma unroll
                for (int r = 0; r < 4; ++r) {
                    const bool inside = (unsigned)(y0 + r) < (unsigned)IH && (IW == 224 || 4 * j < IW);
                    v[r] = inside ? *reinterpret_cast<const float4*>(src + c * RAW_CH + r * RAW_ROW) : float4{};
                }
                float mr[4];
#pragma unroll
                for (int r = 0; r < 4; ++r)
                    mr[r] = fmaxf(fmaxf(fabsf(v[r].x), fabsf(v[r].y)), fmaxf(fabsf(v[r].z), fabsf(v[r].w)));
                const float m = fmaxf(fmaxf(mr[0], mr[1]), fmaxf(mr[2], mr[3]));
                ne[c] = exponent_of(__float_as_int(m));
                const float f = two_to(14 - ne[c]);
#pragma unroll
                for (int r = 0; r < 4; ++r) {
                    na[c][r] = pack_h2(v[r].x * f, v[r].y * f);
                    nb[c][r] = pack_h2(v[r].z * f, v[r].w * f);
                    asm volatile("" : "+r"(na[c][r]), "+r"(nb[c][r]));
                }
            }
            // The first tile: the weights' exponents are needed from here on.
            if (i == 1) weight_exponents(smem, sb, we);
            int Et = -98;
#pragma unroll
            for (int c = 0; c < 3; ++c) Et = max(Et, max(oe[c], ne[c]) + we[c]);
            const int Ew = __reduce_max_sync(0xffffffffu, Et);
            if (lane == 0) *reinterpret_cast<int*>(smem + OFF_RED + s * 16 + (tid >> 5) * 4) = Ew;
            asm volatile("bar.sync 1, 128;" ::: "memory");
            // Every thread has read the raw stage: refill it, from the warp that shares
            // its scheduler with the consumers' two idle warps.
            if (tid == 96 && i + 2 < nsl) load_slab(x, sg, i + 2, sb + s * RAW_STAGE, sb + OFF_RAWBAR + 8 * s);
            __syncwarp();

            // Every slab but the first of a segment completes a tile.
            if (i != 0 && i != sg.split) {
                const int4 r4 = *reinterpret_cast<const int4*>(smem + OFF_RED + s * 16);
                const int E = max(max(r4.x, r4.y), max(r4.z, r4.w));
                const int b = it & 1;
                if (it >= 2) mb_wait(sb + OFF_EMPTY + 8 * b, ((it >> 1) - 1) & 1);
                if (tid < 112) {
                    unsigned char* const dst = smem + OFF_H + b * H_BUF + (yb * 57 + j) * 16;
#pragma unroll
                    for (int c = 0; c < 3; ++c) {
                        const int de = we[c] - E;
                        const float fo = two_to(max(oe[c] + de, -30));
                        const float fn = two_to(max(ne[c] + de, -30));
                        const uint32_t ro = pack_h2(fo, fo);
                        const uint32_t rn = pack_h2(fn, fn);
                        // Columns 4j and 4j+1: plane 1, X = j. Columns 4j+2 and 4j+3: plane 0, X = j+1.
                        *reinterpret_cast<uint4*>(dst + c * H_CH + H_PLANE) = rescale4(oa[c], ro);
                        *reinterpret_cast<uint4*>(dst + c * H_CH + 16) = rescale4(ob[c], ro);
                        *reinterpret_cast<uint4*>(dst + c * H_CH + H_PLANE + 2 * 912) = rescale4(na[c], rn);
                        *reinterpret_cast<uint4*>(dst + c * H_CH + 16 + 2 * 912) = rescale4(nb[c], rn);
                    }
                }
                if (tid == 0) *reinterpret_cast<float*>(smem + OFF_SCALE + 4 * b) = two_to(min(E - 28, 127));
                fence_async();
                mb_arrive(sb + OFF_FULL + 8 * b);
                ++it;
            }
            __syncwarp();

#pragma unroll
            for (int c = 0; c < 3; ++c) {
                oe[c] = ne[c];
#pragma unroll
                for (int r = 0; r < 4; ++r) {
                    oa[c][r] = na[c][r];
                    ob[c][r] = nb[c][r];
                }
            }
        }
    } else {
        // ------------------------------------ consumers ------------------------------------
        asm volatile("setmaxnreg.inc.sync.aligned.u32 200;");
        const int cw = wg - 1;
        const int wi = __shfl_sync(0xffffffffu, (tid >> 5) & 3, 0);
        const bool active = wi < 3;
        const int fw = cw * 3 + min(wi, 2);
        const int row0 = 16 * fw + (lane >> 2);
        const int ch0 = chan_of(row0);  // row0 + 8 holds channel ch0 + 2
        const float bias0 = bias[ch0], bias1 = bias[ch0 + 2];
        float* const stage = reinterpret_cast<float*>(smem + OFF_S);

        // Fragment k = 9c + 3dy + dx, register h + 2u: channel ch0 + 2h, ky = 4dy + q, kx = 4dx + 2u + {0, 1}.
        uint32_t a[27][4];
        float wscale = 1.0f;
        if (active) {
            const int q = lane & 3;
            const float* const wlo = stage + ch0 * 363 + q * 11;
            const float* const whi = stage + ch0 * 363 + min(8 + q, 10) * 11;  // ky = 11 is zeroed below
            int le[3];
            mb_wait(sb + OFF_WBAR + 8 * fw, 0);
            __syncwarp();
#pragma unroll
            for (int c = 0; c < 3; ++c) {
                float v[3][2][12];
                float m[3][2];
#pragma unroll
                for (int dy = 0; dy < 3; ++dy) {
#pragma unroll
                    for (int h = 0; h < 2; ++h) {
                        const float* const p = (dy == 2 ? whi : wlo + dy * 44) + h * 726 + c * 121;
#pragma unroll
                        for (int kx = 0; kx < 11; ++kx) v[dy][h][kx] = p[kx];
                        v[dy][h][11] = 0.0f;
                        float t = 0.0f;
#pragma unroll
                        for (int kx = 0; kx < 11; ++kx) t = fmaxf(t, fabsf(v[dy][h][kx]));
                        m[dy][h] = t;
                    }
                }
                const float mm = fmaxf(fmaxf(fmaxf(m[0][0], m[0][1]), fmaxf(m[1][0], m[1][1])), fmaxf(m[2][0], m[2][1]));
                le[c] = exponent_of(__reduce_max_sync(0xffffffffu, __float_as_int(mm)));
                if (lane == 0) *reinterpret_cast<int*>(smem + OFF_WEXP + 32 * c + 16 * cw + 4 * wi) = le[c];
                // This thread has read all its weights: publish before packing the last channel.
                if (c == 2) mb_arrive(sb + OFF_EXPBAR + 8 * cw);
                const float flo = two_to(14 - le[c]);
                const float fhi = q == 3 ? 0.0f : flo;
#pragma unroll
                for (int dy = 0; dy < 3; ++dy) {
                    const float f = dy == 2 ? fhi : flo;
#pragma unroll
                    for (int dx = 0; dx < 3; ++dx) {
#pragma unroll
                        for (int r = 0; r < 4; ++r) {
                            const int kx = 4 * dx + 2 * (r >> 1);
                            const float lo = v[dy][r & 1][kx] * f;
                            const float hi = kx == 10 ? 0.0f : v[dy][r & 1][kx + 1] * f;
                            a[9 * c + 3 * dy + dx][r] = pack_h2(lo, hi);
                        }
                    }
                }
#pragma unroll
                for (int k = 0; k < 9; ++k)
                    asm volatile("" : "+r"(a[9 * c + k][0]), "+r"(a[9 * c + k][1]), "+r"(a[9 * c + k][2]),
                                      "+r"(a[9 * c + k][3])::"memory");
            }
            // After this, consumer 0 has read its raw weights, so its staging rows are free.
            // Consumer 1's staging rows are free after its first turn barrier.
            int sc[3];
            weight_exponents(smem, sb, sc);
            int dw = max(max(le[0] - sc[0], le[1] - sc[1]), le[2] - sc[2]);
            dw = cw == 0 ? 0 : min(max(dw, -100), 127);
            wscale = two_to(dw);
#pragma unroll
            for (int c = 0; c < 3; ++c) {
                const float f = two_to(max(le[c] - sc[c] - dw, -30));
                const uint32_t f2 = pack_h2(f, f);
#pragma unroll
                for (int k = 0; k < 9; ++k) {
#pragma unroll
                    for (int r = 0; r < 4; ++r) a[9 * c + k][r] = mul_h2(a[9 * c + k][r], f2);
                }
            }
        } else {
            if (NPF > 0 && cw == 1) {
                // Keep DRAM busy during the repack. The converter requests slab 2 itself.
#pragma unroll 1
                for (int p = 0; p < 6; ++p) mb_wait(sb + OFF_WBAR + 8 * p, 0);
                if (lane == 0) {
#pragma unroll 1
                    for (int u = 0; u < min(NPF, nsl - 3); ++u) prefetch_slab(x, sg, 3 + u);
                }
            }
#pragma unroll
            for (int k = 0; k < 27; ++k) {
#pragma unroll
                for (int r = 0; r < 4; ++r) a[k][r] = 0u;
            }
        }
        __syncwarp();
#pragma unroll
        for (int k = 0; k < 27; ++k)
            asm volatile("" : "+r"(a[k][0]), "+r"(a[k][1]), "+r"(a[k][2]), "+r"(a[k][3]));

        // Row 16 * fw + 4 * grp + u holds channel chan_of(16 * fw) + grp + 8 * u.
        // Quarter-warp u sends those rows for grp = 0..3.
        const int crow = 16 * fw + (lane >> 3);
        const int cofs = chan_of(crow) * PLANE;
        const int l4 = (lane & 7) * 4;

        int row = rbeg;
#pragma unroll 1
        for (int it = 0; row < rend; ++it) {
            const int n = (int)((unsigned)row / OH);
            const int oy = row - OH * n;
            const int base = n * (96 * PLANE) + oy * OW;
            const int left = min(rend - row, OH - oy);  // rows left in this segment

            if (left >= 2) {
                multiply_tile<56>(a, smem, sb, it, cw, lane, active, base, row0, ch0, bias0, bias1, wscale);
            } else {
                multiply_tile<28>(a, smem, sb, it, cw, lane, active, base, row0, ch0, bias0, bias1, wscale);
            }
            __syncwarp();

            if (active) {
                const bool first = it == 0 || oy == 0;
                const bool last = left <= 2;
                const int len = left >= 2 ? 2 * OW : OW;

                if (first) {
                    // The partial line at the start of a segment.
                    const int gw = base + chan_of(16 * fw) * PLANE;
#pragma unroll 1
                    for (int grp = 0; grp < 4; ++grp) {
                        float t[4];
#pragma unroll
                        for (int u = 0; u < 4; ++u) t[u] = stage[(16 * fw + 4 * grp + u) * SROW + lane];
#pragma unroll
                        for (int u = 0; u < 4; ++u) {
                            const int g = gw + (grp + 8 * u) * PLANE;
                            if (lane >= (g & 31)) out[(g & ~31) + lane] = t[u];
                        }
                    }
                    __syncwarp();
                }

                // Whole lines, eight channels at a time. The unsent tail moves to the front of its row.
                const int send0 = first ? 0 : 1;
                float* const srow = stage + crow * SROW;
#pragma unroll
                for (int hf = 0; hf < 2; ++hf) {
                    float4 v0[2], v1[2], v2[2], v3[2], vt[2];
                    int gl[2], fin[2];
#pragma unroll
                    for (int k = 0; k < 2; ++k) {
                        const int grp = 2 * hf + k;
                        const int g = base + cofs + grp * PLANE;
                        gl[k] = (g & ~31) + l4;
                        fin[k] = (g & 31) + len;
                        const float* const sr = srow + grp * (4 * SROW);
                        v0[k] = *reinterpret_cast<const float4*>(sr + l4);
                        v1[k] = *reinterpret_cast<const float4*>(sr + l4 + 32);
                        v2[k] = *reinterpret_cast<const float4*>(sr + l4 + 64);
                        v3[k] = *reinterpret_cast<const float4*>(sr + l4 + 96);
                        vt[k] = *reinterpret_cast<const float4*>(sr + min((fin[k] & ~31) + l4, SROW - 4));
                    }
#pragma unroll
                    for (int k = 0; k < 2; ++k)
                        *reinterpret_cast<float4*>(srow + (2 * hf + k) * (4 * SROW) + l4) = vt[k];
#pragma unroll
                    for (int k = 0; k < 2; ++k) {
                        float* const o = out + gl[k];
                        store_if_gt(o, v0[k], send0, 0);
                        store_if_gt(o + 32, v1[k], fin[k], 63);
                        store_if_gt(o + 64, v2[k], fin[k], 95);
                        store_if_gt(o + 96, v3[k], fin[k], 127);
                    }
                }

                if (last) {
                    // The partial line at the end of a segment, now at the front of each row.
                    __syncwarp();
                    const int gw = base + len + chan_of(16 * fw) * PLANE;
#pragma unroll 1
                    for (int grp = 0; grp < 4; ++grp) {
                        float t[4];
#pragma unroll
                        for (int u = 0; u < 4; ++u) t[u] = stage[(16 * fw + 4 * grp + u) * SROW + lane];
#pragma unroll
                        for (int u = 0; u < 4; ++u) {
                            const int g = gw + (grp + 8 * u) * PLANE;
                            if (lane < (g & 31)) out[(g & ~31) + lane] = t[u];
                        }
                    }
                }
            }
            __syncwarp();
            row += min(left, 2);
        }
        // Absorb the second consumer's final arrival.
        if (cw == 0) asm volatile("bar.sync 2, 256;" ::: "memory");
    }
}
