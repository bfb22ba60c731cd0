// idea: Each block keeps one slice of the weights on chip and streams that slice of every row through a ring of bulk
//   copies. A row's statistics are published three chunks early, so that its stores cover the exchange between blocks.
// category: asynchrony
// precision: fp32
/* plan
arch = ["sm_90a"]
requires = [
  "ln_weight_numel % 32768 == 0", "NBLOCKS <= min(128, SM_COUNT)", "x_numel == x_dim0 * ln_weight_numel",
  "x_numel // 4 < 2000000000",
]
tune = { PF_CHUNKS = [3, 4], GATE = [0, 1] }
define = { NBLOCKS = "ln_weight_numel // 32768" }

[workspace]
partials = { dtype = "int64", shape = ["x_dim0 * 128"] }

[[launch]]
kernel = "layer_norm_gated"
grid = ["NBLOCKS"]
block = [256]
shared = 230400
cooperative = true
args = ["x", "ln_weight", "ln_bias", "partials", "out"]
*/
#include <cooperative_groups.h>

typedef unsigned long long word64;

constexpr int kRows = (int)x_dim0;
constexpr int kChunks = kRows * 8;
constexpr int kBlocks = (int)NBLOCKS;
constexpr int kSlots = 11;
constexpr int kBiasSmem = 14 - kSlots;    // bias chunks in shared memory
constexpr int kBiasRegs = 8 - kBiasSmem;  // bias chunks in registers
constexpr int kHold = 3;
constexpr int kPf = (int)PF_CHUNKS;
constexpr int kStep = kBlocks * 1024;     // float4s between a block's chunks
constexpr int kRowQuads = 8 * kStep;      // float4s in a row
constexpr int kTail = 14 * 16384;         // bytes of ring and bias
constexpr word64 kEmpty = 0xFFFFFFFFFFFFFFFFull;
constexpr unsigned kAll = 0xffffffffu;

__device__ __forceinline__ void bar_expect(uint32_t bar, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(bar), "r"(bytes) : "memory");
}

__device__ __forceinline__ void bar_wait(uint32_t bar, uint32_t parity) {
    uint32_t done;
    do {
        asm volatile("{\n"
                     ".reg .pred p;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, p;\n"
                     "}\n"
                     : "=r"(done) : "r"(bar), "r"(parity) : "memory");
    } while (!done);
}

// Copies one warp's 2 KB strip.
__device__ __forceinline__ void copy_strip(uint32_t dst, const float4* src, uint32_t bar) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];"
                 :: "r"(dst), "l"(src), "r"(2048), "r"(bar) : "memory");
}

__device__ __forceinline__ void prefetch_strip(const float4* src) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(src), "r"(2048) : "memory");
}

__device__ __forceinline__ float4 load_shared(uint32_t addr) {
    float4 v;
    asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(addr) : "memory");
    return v;
}

__device__ __forceinline__ void store_word(word64* p, word64 a) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" :: "l"(p), "l"(a) : "memory");
}

// A lane's share of a row's table: entries 2 lane, 2 lane + 1, 64 + 2 lane and 65 + 2 lane.
struct Entries {
    word64 a, b, c, d;
};

__device__ __forceinline__ void load_entries(const word64* p, Entries& e) {
    asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(e.a), "=l"(e.b) : "l"(p) : "memory");
    asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(e.c), "=l"(e.d) : "l"(p + 64) : "memory");
}

// The mean is the low half and M2 the high half. An M2 with the sentinel's bits becomes another NaN.
__device__ __forceinline__ word64 encode_word(float mean, float m2) {
    uint32_t hi = __float_as_uint(m2);
    if (hi == 0xFFFFFFFFu) hi = 0x7FC00000u;
    return ((word64)hi << 32) | (word64)__float_as_uint(mean);
}

__device__ __forceinline__ bool word_missing(word64 u) { return (uint32_t)(u >> 32) == 0xFFFFFFFFu; }
__device__ __forceinline__ float word_mean(word64 u) { return __uint_as_float((uint32_t)u); }
__device__ __forceinline__ float word_m2(word64 u) { return __uint_as_float((uint32_t)(u >> 32)); }

// Merges two (mean, M2) pairs, each of count elements.
__device__ __forceinline__ float2 merge_two(const float ma, const float qa, const float mb, const float qb,
                                            const float count) {
    const float d = mb - ma;
    return make_float2(0.5f * (ma + mb), fmaf(d * d, 0.5f * count, qa + qb));
}

// Merges the (mean, M2) pairs of 2^LEVELS neighbouring lanes, each of COUNT elements.
template <int LEVELS, int COUNT>
__device__ __forceinline__ void merge_lanes(float& m, float& m2) {
#pragma unroll
    for (int l = 0; l < LEVELS; ++l) {
        const float om = __shfl_xor_sync(kAll, m, 1 << l);
        const float om2 = __shfl_xor_sync(kAll, m2, 1 << l);
        const float d = om - m;
        m2 = fmaf(d * d, 0.5f * (float)(COUNT << l), m2 + om2);
        m = 0.5f * (m + om);
    }
}

__device__ __forceinline__ float warp_total(float v) {
#pragma unroll
    for (int o = 16; o > 0; o >>= 1) v += __shfl_xor_sync(kAll, v, o);
    return v;
}

__device__ __forceinline__ void add_quad(const float4 v, const float pivot, float& s, float& q) {
    const float a = v.x - pivot, b = v.y - pivot, c = v.z - pivot, d = v.w - pivot;
    s += (a + b) + (c + d);
    q += fmaf(a, a, fmaf(b, b, fmaf(c, c, d * d)));
}

__device__ __forceinline__ float quad_sum(const float4 v) {
    return (v.x + v.y) + (v.z + v.w);
}

__device__ __forceinline__ float4 normalise(const float4 v, const float4 w, const float4 b,
                                            const float mean_hi, const float rstd, const float shift) {
    float4 r;
    r.x = fmaf(fmaf(v.x - mean_hi, rstd, shift), w.x, b.x);
    r.y = fmaf(fmaf(v.y - mean_hi, rstd, shift), w.y, b.y);
    r.z = fmaf(fmaf(v.z - mean_hi, rstd, shift), w.z, b.z);
    r.w = fmaf(fmaf(v.w - mean_hi, rstd, shift), w.w, b.w);
    return r;
}

// Waits for the next chunk of the ring and adds it to the thread's statistics.
__device__ __forceinline__ void sum_chunk(const bool first, const uint32_t mine, const uint32_t bars,
                                          int& slot, uint32_t& phase, float& pivot, float& s, float& q) {
    bar_wait(bars + slot * 8, phase);
    const uint32_t p = mine + slot * 16384;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
        const float4 v0 = load_shared(p + h * 1024);
        const float4 v1 = load_shared(p + h * 1024 + 512);
        if (first && h == 0) pivot = __fmul_rn(quad_sum(v0) + quad_sum(v1), 0.125f);
        add_quad(v0, pivot, s, q);
        add_quad(v1, pivot, s, q);
    }
    if (++slot == kSlots) { slot = 0; phase ^= 1; }
}

// Merges over the block. Lane 0 of warp 4 publishes, with GATE before the other warps go on.
__device__ __forceinline__ void publish(const float pivot, const float s, const float q, float2* red,
                                        word64* partials, const int row, const int warp, const int lane) {
    const float ref = __shfl_sync(kAll, pivot, 0);
    const float own = s * (1.0f / 128.0f);
    float m = (pivot - ref) + own;
    float m2 = fmaf(-s, own, q);  // s and q are already centred on the thread's pivot
    merge_lanes<5, 128>(m, m2);
    if (lane == 0) red[warp] = make_float2(ref + m, m2);
    __syncthreads();
    if (warp == 4 && lane == 0) {
        const uint32_t r = (uint32_t)__cvta_generic_to_shared(red);
        const float4 t0 = load_shared(r);
        const float4 t1 = load_shared(r + 16);
        const float first = t0.x;
        const float2 p0 = merge_two(0.0f, t0.y, t0.z - first, t0.w, 4096.0f);
        const float2 p1 = merge_two(t1.x - first, t1.y, t1.z - first, t1.w, 4096.0f);
        const float2 lower = merge_two(p0.x, p0.y, p1.x, p1.y, 8192.0f);
        const float4 t2 = load_shared(r + 32);
        const float4 t3 = load_shared(r + 48);
        const float2 p2 = merge_two(t2.x - first, t2.y, t2.z - first, t2.w, 4096.0f);
        const float2 p3 = merge_two(t3.x - first, t3.y, t3.z - first, t3.w, 4096.0f);
        const float2 upper = merge_two(p2.x, p2.y, p3.x, p3.y, 8192.0f);
        const float2 whole = merge_two(lower.x, lower.y, upper.x, upper.y, 16384.0f);
        store_word(partials + (row * 128 + (int)blockIdx.x), encode_word(first + whole.x, whole.y));
    }
    __syncwarp();
    if (GATE != 0) __syncthreads();
}

// Warp 0 polls a row's table until it is complete, merges it and writes the result to shared memory.
__device__ __forceinline__ void gather(float4* stats, const word64* partials,
                                       const int row, const int warp, const int lane) {
    if (warp == 0) {
        const bool has0 = kBlocks == 128 || 2 * lane < kBlocks;
        const bool has1 = kBlocks == 128 || 2 * lane + 1 < kBlocks;
        const bool has2 = kBlocks == 128 || 2 * lane + 64 < kBlocks;
        const bool has3 = kBlocks == 128 || 2 * lane + 65 < kBlocks;
        const word64* p = partials + (row * 128 + 2 * lane);
        Entries e;
        do {
            load_entries(p, e);
        } while ((has0 && word_missing(e.a)) || (has1 && word_missing(e.b)) ||
                 (has2 && word_missing(e.c)) || (has3 && word_missing(e.d)));
        __syncwarp();

        const float ref = __shfl_sync(kAll, word_mean(e.a), 0);
        float d0 = has0 ? word_mean(e.a) - ref : 0.0f;
        float d1 = has1 ? word_mean(e.b) - ref : 0.0f;
        float d2 = has2 ? word_mean(e.c) - ref : 0.0f;
        float d3 = has3 ? word_mean(e.d) - ref : 0.0f;
        float m2 = ((has0 ? word_m2(e.a) : 0.0f) + (has1 ? word_m2(e.b) : 0.0f)) +
                   ((has2 ? word_m2(e.c) : 0.0f) + (has3 ? word_m2(e.d) : 0.0f));

        // A full table is merged in the lane and then pairwise; a partial one in two passes.
        float delta = (d0 + d1) + (d2 + d3);
        if (kBlocks == 128) delta *= 0.25f;
        else delta = warp_total(delta) * (1.0f / (float)kBlocks);
        d0 = has0 ? d0 - delta : 0.0f;
        d1 = has1 ? d1 - delta : 0.0f;
        d2 = has2 ? d2 - delta : 0.0f;
        d3 = has3 ? d3 - delta : 0.0f;
        m2 = fmaf(32768.0f, fmaf(d0, d0, d1 * d1) + fmaf(d2, d2, d3 * d3), m2);
        if (kBlocks == 128) merge_lanes<5, 131072>(delta, m2);
        else m2 = warp_total(m2);

        float var = m2 * (1.0f / (float)ln_weight_numel);
        if (var < 0.0f) var = 0.0f;  // a NaN passes through
        const float r = rsqrtf(var + 1e-5f);
        const float hi = __fadd_rn(ref, delta);
        const float lo = __fadd_rn(__fsub_rn(ref, hi), delta);
        if (lane == 0) *stats = make_float4(hi, r, -lo * r, 0.0f);
    }
    __syncwarp();
}

// Hands the gathered statistics to the whole block.
__device__ __forceinline__ void broadcast(const float4* stats, float& mean_hi, float& rstd, float& shift) {
    __syncthreads();
    const float4 t = *stats;
    mean_hi = t.x;
    rstd = t.y;
    shift = t.z;
}

extern "C" __global__ void __launch_bounds__(256, 1)
layer_norm_gated(const float4* __restrict__ x, const float4* __restrict__ weight,
                 const float4* __restrict__ bias, word64* partials, float4* __restrict__ out) {
    extern __shared__ __align__(128) unsigned char smem[];

    const int tid = threadIdx.x;
    const int lane = tid & 31;
    const int warp = __shfl_sync(kAll, tid >> 5, 0);

    const uint32_t base = (uint32_t)__cvta_generic_to_shared(smem);
    const uint32_t strip = base + warp * 2048;       // this warp's strip of slot 0
    const uint32_t mine = strip + lane * 16;         // this thread's first float4 of slot 0
    const uint32_t bars = base + kTail + warp * 96;  // the ring's barriers and one for the bias
    float2* red = reinterpret_cast<float2*>(smem + kTail + 768);    // 8 entries
    float4* stats = reinterpret_cast<float4*>(smem + kTail + 896);  // 1 entry
    const int col = (int)blockIdx.x * 1024 + warp * 128;            // the warp's first float4 in a row

    // Mark this block's partials as not yet published, and arrive before any bulk copy.
    for (int r = tid; r < kRows; r += 256) store_word(partials + (r * 128 + (int)blockIdx.x), kEmpty);
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    auto token = grid.barrier_arrive();

    if (lane == 0) {
#pragma unroll
        for (int i = 0; i <= kSlots; ++i)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(bars + i * 8) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#pragma unroll
        for (int g = 0; g < kSlots; ++g) {
            if (g < kChunks) {
                bar_expect(bars + g * 8, 2048);
                copy_strip(strip + g * 16384, x + col + g * kStep, bars + g * 8);
            }
        }
        bar_expect(bars + kSlots * 8, kBiasSmem * 2048);
#pragma unroll
        for (int c = 0; c < kBiasSmem; ++c)
            copy_strip(strip + (kSlots + c) * 16384, bias + col + (kBiasRegs + c) * kStep, bars + kSlots * 8);
    }
    __syncwarp();

    float4 w[32], b[kBiasRegs * 4];
    {
        const float4* wp = weight + (col + lane);
        const float4* bp = bias + (col + lane);
#pragma unroll
        for (int i = 0; i < 32; ++i) w[i] = __ldcs(wp + ((i / 4) * kStep + (i % 4) * 32));
#pragma unroll
        for (int i = 0; i < kBiasRegs * 4; ++i) b[i] = __ldcs(bp + ((i / 4) * kStep + (i % 4) * 32));
    }

    // Start the paced prefetch.
    if (kPf > 0 && lane == 0) {
#pragma unroll
        for (int g = kSlots; g < kSlots + kPf; ++g)
            if (g < kChunks) prefetch_strip(x + col + g * kStep);
    }
    __syncwarp();

    int slot = 0;        // slot of the next chunk to be summed
    uint32_t phase = 0;  // its parity
    int cur = 0;         // slot of the next chunk to be normalised
    float mean_hi, rstd, shift;

    // ---- Prologue: row 0's statistics and exchange ----
    {
        float pivot = 0.f, s = 0.f, q = 0.f;
        sum_chunk(true, mine, bars, slot, phase, pivot, s, q);
#pragma unroll 1
        for (int c = 1; c < 8; ++c) sum_chunk(false, mine, bars, slot, phase, pivot, s, q);
        publish(pivot, s, q, red, partials, 0, warp, lane);

        // From here on, every block's sentinels are visible.
        grid.barrier_wait(static_cast<decltype(token)&&>(token));

        gather(stats, partials, 0, warp, lane);
        broadcast(stats, mean_hi, rstd, shift);
    }

    bar_wait(bars + kSlots * 8, 0);

#pragma unroll 1
    for (int row = 0; row < kRows; ++row) {
        const bool more = row + 1 < kRows;

        if (more && tid == 224)
            asm volatile("prefetch.global.L2 [%0];"
                         :: "l"(partials + ((row + 1) * 128 + (int)blockIdx.x)) : "memory");
        __syncwarp();

        float pivot = 0.f, s = 0.f, q = 0.f;
        const uint32_t offset = (uint32_t)(row * kRowQuads + col);
        float4* dst = out + (offset + (uint32_t)lane);
        const float4* src = x + offset;

#pragma unroll
        for (int c = 0; c < 8; ++c) {
            // ---- Normalise chunk c of this row, two float4s at a time ----
            const uint32_t p = mine + cur * 16384;
#pragma unroll
            for (int j = 0; j < 4; j += 2) {
                const float4 v0 = load_shared(p + j * 512);
                const float4 v1 = load_shared(p + j * 512 + 512);
                float4 b0, b1;
                if (c < kBiasRegs) {
                    b0 = b[(c % kBiasRegs) * 4 + j];
                    b1 = b[(c % kBiasRegs) * 4 + j + 1];
                } else {
                    const uint32_t pb = mine + (kSlots + c - kBiasRegs) * 16384 + j * 512;
                    b0 = load_shared(pb);
                    b1 = load_shared(pb + 512);
                }
                __stcs(dst + (c * kStep + j * 32), normalise(v0, w[c * 4 + j], b0, mean_hi, rstd, shift));
                __stcs(dst + (c * kStep + j * 32 + 32), normalise(v1, w[c * 4 + j + 1], b1, mean_hi, rstd, shift));
            }
            __syncwarp();

            // ---- Refill the strip, and prefetch kPf chunks beyond the refill ----
            if (lane == 0 && row + (c + kSlots) / 8 < kRows) {
                bar_expect(bars + cur * 8, 2048);
                copy_strip(strip + cur * 16384, src + (c + kSlots) * kStep, bars + cur * 8);
                if (kPf > 0 && row + (c + kSlots + kPf) / 8 < kRows)
                    prefetch_strip(src + (c + kSlots + kPf) * kStep);
            }
            __syncwarp();
            if (++cur == kSlots) cur = 0;

            // ---- The next row's statistics, published before the held-back chunks ----
            if (c <= 7 - kHold && more) {
                sum_chunk(c == 0, mine, bars, slot, phase, pivot, s, q);
                if (c == 7 - kHold) {
#pragma unroll
                    for (int k = 0; k < kHold; ++k) sum_chunk(false, mine, bars, slot, phase, pivot, s, q);
                    publish(pivot, s, q, red, partials, row + 1, warp, lane);
                }
            }
        }

        if (!more) break;
        gather(stats, partials, row + 1, warp, lane);
        broadcast(stats, mean_hi, rstd, shift);
    }
}
