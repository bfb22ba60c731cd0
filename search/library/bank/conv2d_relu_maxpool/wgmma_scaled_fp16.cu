// idea: Scaled fp16 weights stay in registers while a producer warpgroup streams 4x4 cells of pixels past them as
//   wgmma's B. Cells are regrouped so that K is 384, not 432, and rows are pooled in registers.
// category: precision
// precision: tf32
/* plan
arch = ["sm_90a"]
requires = [
  "x_dim1 == 3", "conv1_weight_dim1 == 3", "conv1_weight_dim2 == 11", "conv1_weight_dim3 == 11", "out_dim1 == 96",
  "out_dim2 == (x_dim2 - 15) // 8 + 1", "out_dim3 == (x_dim3 - 15) // 8 + 1",
  "x_dim3 % 4 == 0", "x_dim3 <= 224", "x_dim2 <= 65536", "x_dim0 <= 200 * BLOCKS", "x_dim0 * out_dim2 < 1000000000",
]
tune = { DEFER = [1, 0], REGS = [0, 1] }
define = { RING = 8, BLOCKS = "min(SM_COUNT, x_dim0 * out_dim2)" }

[workspace]
wpack = { dtype = "float16", shape = [67584] }
gains = { dtype = "float32", shape = [4] }

[[launch]]
kernel = "pack_weights"
grid = [33, 3]
block = [1024]
args = ["conv1_weight", "wpack", "gains"]

[[launch]]
kernel = "conv_pool"
grid = ["BLOCKS"]
block = [384]
shared = "(RING + 1) * 6144 + 64512 + 10880"
args = ["x", "wpack", "gains", "conv1_bias", "out"]
*/
// A run of rows takes its scale from its first pixels. If a later one is over 100 times larger, its block starts again.
#include <cuda_fp16.h>

typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVFN __device__ __forceinline__

constexpr int IH = (int)x_dim2, IW = (int)x_dim3, OH = (int)out_dim2, OW = (int)out_dim3;
constexpr int kRowBytes = 4 * IW;
constexpr bool kDefer = DEFER != 0;
constexpr int kEarly = 4;                     // wgmmas still to issue when the other consumer is let in
constexpr int kBigRegs = REGS == 0 ? 208 : 216;
constexpr int kProdRegs = REGS == 0 ? 88 : 80;
constexpr u32 kRing = (u32)RING;
constexpr int kPlane = 1024;                  // bytes of one plane: 64 chunks of 8 elements
constexpr int kSlot = 6 * kPlane;             // one fp16 slot: 4 input rows
constexpr int kTeamRaw = 3;                   // raw slots of each producer team
constexpr int kRawBytes = 12 * 896;
constexpr int kMirror = (int)RING * kSlot;
constexpr int kRawOff = kMirror + kSlot;
constexpr int kStageOff = kRawOff + 2 * kTeamRaw * kRawBytes;
constexpr long long kRows = x_dim0 * OH;
constexpr int kMaxSeg = (int)((kRows / BLOCKS + 1) / OH + 3);

struct Control {
    u64 full[kRing];
    u64 empty[kRing];
    u64 raw[2 * kTeamRaw];
    u32 segFirst[kMaxSeg];
    u32 segAmax[kMaxSeg];
    float segUnscale[kMaxSeg];
    int redo;
};

// ---------------------------------------------------------------- tables

DEVFN constexpr u64 bytes8(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h) {
    return a | (b << 8) | (c << 16) | (d << 24) | (e << 32) | (f << 40) | (g << 48) | (h << 56);
}
// Element k of plane p, as 16 * channel + 4 * row + column of the cell.
// P0, P1, the first pair of P2 and the first three pairs of P4 lie in columns 0 and 1; the rest in 2 and 3.
DEVFN constexpr int cell_elem(int p, int k) {
    const u64 code = p == 0   ? bytes8(0, 1, 4, 5, 8, 9, 16, 17)
                     : p == 1 ? bytes8(20, 21, 24, 25, 32, 33, 36, 37)
                     : p == 2 ? bytes8(40, 41, 42, 43, 46, 47, 15, 31)
                     : p == 3 ? bytes8(2, 6, 10, 18, 22, 26, 34, 38)
                     : p == 4 ? bytes8(12, 13, 28, 29, 44, 45, 14, 30)
                              : bytes8(3, 7, 11, 19, 23, 27, 35, 39);
    return (int)((code >> (8 * k)) & 63);
}

// One wgmma. Its first K half is (slot d, plane, tap dx). Its second half is
// the next plane (kind 0), the next horizontal tap (kind 1) or the next slot (kind 2).
struct Step {
    int d, plane, dx, kind;
};
// nd = 3: one conv row, 24 steps. nd = 4: two stacked conv rows, 33 steps.
DEVFN constexpr Step step_of(int nd, int s) {
    if (s < 7 * nd) {
        const int k = s % 7;
        if (k < 6) return Step{s / 7, 2 * (k / 3), k % 3, 0};
        return Step{s / 7, 5, 0, 1};
    }
    const int u = s - 7 * nd;
    if (u < nd - 1) return Step{u, 4, 0, 1};
    if (u == nd - 1) return Step{0, 4, 2, 2};
    return Step{2, 4, 1, 1};  // its first half has zero weights
}
DEVFN constexpr int step_slot(int nd, int s) { return step_of(nd, s).d; }
// What a step adds to its slot's descriptor: the offset and the LBO.
DEVFN constexpr u32 step_desc(int nd, int s) {
    const Step st = step_of(nd, s);
    const int lbo = st.kind == 0 ? kPlane : (st.kind == 1 ? 16 : kSlot);
    return (u32)((st.plane * kPlane + st.dx * 16) >> 4) | ((u32)(lbo >> 4) << 16);
}

// ---------------------------------------------------------------- helpers

DEVFN u32 saddr(const void* p) { return (u32)__cvta_generic_to_shared(p); }
DEVFN float two_to(int e) { return __int_as_float((e + 127) << 23); }
DEVFN u32 pack2(float lo, float hi) {
    u32 r;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(hi), "f"(lo));
    return r;
}
DEVFN float maxn(float a, float b) {
    float r;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b));
    return r;
}
DEVFN float amax4(float a, float b, float c, float d) {
    return fmaxf(fmaxf(fabsf(a), fabsf(b)), fmaxf(fabsf(c), fabsf(d)));
}

DEVFN void mb_init(u32 bar, u32 count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(bar), "r"(count) : "memory");
}
DEVFN void mb_arrive(u32 bar) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory");
}
DEVFN void mb_expect(u32 bar, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(bytes) : "memory");
}
DEVFN void mb_wait(u32 bar, u32 parity) {
    u32 done;
    do {
        asm volatile(
            "{\n.reg .pred p;\n"
            "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
            "selp.u32 %0, 1, 0, p;\n}\n"
            : "=r"(done)
            : "r"(bar), "r"(parity)
            : "memory");
    } while (!done);
}
// Waits for slots n and n + 1, one from each team. A team fills its own slots in order.
DEVFN void wait_two_slots(u32 fullBar, u32 n) {
    const u32 bar0 = fullBar + 8 * (n % kRing), par0 = (n / kRing) & 1;
    const u32 bar1 = fullBar + 8 * ((n + 1) % kRing), par1 = ((n + 1) / kRing) & 1;
    u32 done;
    do {
        asm volatile(
            "{\n.reg .pred p, q;\n"
            "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
            "mbarrier.try_wait.parity.shared::cta.b64 q, [%3], %4;\n"
            "and.pred p, p, q;\n"
            "selp.u32 %0, 1, 0, p;\n}\n"
            : "=r"(done)
            : "r"(bar0), "r"(par0), "r"(bar1), "r"(par1)
            : "memory");
    } while (!done);
}
DEVFN void bulk_load(u32 dst, const void* src, u32 bytes, u32 bar) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(dst), "l"(src), "r"(bytes), "r"(bar)
                 : "memory");
}
DEVFN void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <int ID, int COUNT>
DEVFN void named_sync() {
    asm volatile("bar.sync %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}
template <int ID, int COUNT>
DEVFN void named_arrive() {
    asm volatile("bar.arrive %0, %1;" ::"n"(ID), "n"(COUNT) : "memory");
}
DEVFN void team_sync(int team) { asm volatile("bar.sync %0, 64;" ::"r"(5 + team) : "memory"); }

template <int OFF>
DEVFN float load_shared(u32 addr) {
    float v;
    asm volatile("ld.shared.f32 %0, [%1+%2];" : "=f"(v) : "r"(addr), "n"(OFF) : "memory");
    return v;
}
template <int OFF>
DEVFN void store_if(u64 addr, float v, u32 on) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p st.global.f32 [%0+%3], %1;\n}\n"
                 ::"l"(addr), "f"(v), "r"(on), "n"(OFF)
                 : "memory");
}

DEVFN void wg_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVFN void wg_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVFN void wg_wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
DEVFN void pin(float (&d)[28]) {
#pragma unroll
    for (int i = 0; i < 28; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

#define MMA_TEXT                                                          \
    "{\n.reg .pred p;\nsetp.ne.b32 p, %33, 0;\n"                          \
    "wgmma.mma_async.sync.aligned.m64n56k16.f32.f16.f16 "                 \
    "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,"                     \
    "%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27}, "          \
    "{%28,%29,%30,%31}, %32, p, 1, 1, 0;\n}\n"
#define MMA_REGS(C)                                                       \
    C(d[0]), C(d[1]), C(d[2]), C(d[3]), C(d[4]), C(d[5]), C(d[6]),        \
    C(d[7]), C(d[8]), C(d[9]), C(d[10]), C(d[11]), C(d[12]), C(d[13]),    \
    C(d[14]), C(d[15]), C(d[16]), C(d[17]), C(d[18]), C(d[19]), C(d[20]), \
    C(d[21]), C(d[22]), C(d[23]), C(d[24]), C(d[25]), C(d[26]), C(d[27])
#define REG_OUT(v) "=f"(v)
#define REG_INOUT(v) "+f"(v)

// lo is the descriptor's low word (address and LBO); the high word holds SBO = 128 B, no swizzle.
template <bool FIRST>
DEVFN void mma_step(float (&d)[28], const uint4& a, u32 lo) {
    const u64 desc = (8ull << 32) | (u64)lo;
    if constexpr (FIRST) {
        asm volatile(MMA_TEXT : MMA_REGS(REG_OUT) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(desc), "r"(0));
    } else {
        asm volatile(MMA_TEXT : MMA_REGS(REG_INOUT) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(desc), "r"(1));
    }
}

// ---------------------------------------------------------------- weight packing

// Layout: [33 steps][2 consumers][128 threads][4 registers][2 halves].
// Block (s, c) writes the halves of step s that belong to input channel c.
extern "C" __global__ void __launch_bounds__(1024) pack_weights(const float* __restrict__ w, __half* __restrict__ wpack,
                                                                float* __restrict__ gains) {
    __shared__ u32 red[32];
    const int t = threadIdx.x, s = blockIdx.x, c = blockIdx.y;

    float v[12];
    {
        const float* p = w + (t >> 7) * 363 + c * 121 + min(t & 127, 120);
#pragma unroll
        for (int k = 0; k < 12; ++k) v[k] = p[k * 8 * 363];
    }

    const int r = t & 3, th = (t >> 2) & 127;
    const int warp = th >> 5, g = (th & 31) >> 2, q = th & 3;
    const bool second = t >= 512;
    const bool live = second || s < 24;
    const bool upper = r >= 2;  // the second K half
    const int ch = second ? 64 + 8 * warp + g : 16 * warp + g + 8 * (r & 1);
    const Step st = step_of(second ? 4 : 3, s);
    const int plane = st.plane + ((upper && st.kind == 0) ? 1 : 0);
    const int dx = st.dx + ((upper && st.kind == 1) ? 1 : 0);
    const int d = st.d + ((upper && st.kind == 2) ? 1 : 0);
    const int dy = second ? d - (r & 1) : d;
    const bool filler = s == 32 && !upper;

    float val[2];
    bool mine[2];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
        const int id = cell_elem(plane, 2 * q + k);
        const int kh = 4 * dy + ((id >> 2) & 3), kw = 4 * dx + (id & 3);
        mine[k] = live && (id >> 4) == c;
        val[k] = 0.0f;
        if (mine[k] && !filler && kh >= 0 && kh < 11 && kw < 11) val[k] = w[ch * 363 + c * 121 + kh * 11 + kw];
    }

    float m = 0.0f;
#pragma unroll
    for (int k = 0; k < 12; ++k) m = fmaxf(m, fabsf(v[k]));
    u32 bits = __reduce_max_sync(0xffffffffu, __float_as_uint(m));
    if ((t & 31) == 0) red[t >> 5] = bits;
    __syncthreads();
    bits = __reduce_max_sync(0xffffffffu, red[t & 31]);
    const int e = max(-60, min(60, (int)(bits >> 23) - 127));
    const float scale = two_to(13 - e);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
        if (mine[k]) wpack[(s * 1024 + t) * 2 + k] = __float2half_rn(val[k] * scale);
    }
    if (t == 0 && s == 0) gains[c] = two_to(e);
}

// ---------------------------------------------------------------- consumers

// A single conv row. The stacked consumer uses the steps that hold its upper conv row's weights.
template <bool BIG, int I, int NW>
DEVFN void single_steps(float (&acc)[28], const uint4 (&w)[NW], const u32 (&b)[3]) {
    if constexpr (I < 24) {
        constexpr int s = (BIG || I < 21) ? I : (I < 23 ? I + 7 : 31);
        constexpr int d = step_slot(3, I);
        constexpr u32 off = step_desc(3, I);
        if constexpr (I == 24 - kEarly) named_arrive<(BIG ? 2 : 1), 256>();
        mma_step<(I == 0)>(acc, w[s], b[d] + off);
        single_steps<BIG, I + 1, NW>(acc, w, b);
    }
}

// Two conv rows. With kDefer, the previous pooled row goes from the staging tile to memory on the way.
template <bool BIG, int S, int NW>
DEVFN void double_steps(float (&a0)[28], float (&a1)[28], const uint4 (&w)[NW], const u32 (&b)[4], float (&v)[16],
                        const u32 stageAddr, const u64 outAddr, const u32 pending) {
    if constexpr (S < NW) {
        constexpr int d = step_slot(BIG ? 3 : 4, S);
        constexpr u32 off = step_desc(BIG ? 3 : 4, S);
        if constexpr (S == NW - (BIG ? kEarly / 2 : kEarly)) named_arrive<(BIG ? 2 : 1), 256>();
        mma_step<(S == 0)>(a0, w[S], b[d] + off);
        if constexpr (BIG) mma_step<(S == 0)>(a1, w[S], b[d + 1] + off);
        if constexpr (kDefer && (BIG || S % 2 == 0)) {
            constexpr int u = BIG ? S : S / 2;
            constexpr int count = BIG ? 16 : 8;
            if constexpr (u >= 4 && u - 4 < count) store_if<(u - 4) * (OH * OW) * 4>(outAddr, v[u - 4], pending);
            if constexpr (u >= 1 && u - 1 < count) v[u - 1] = load_shared<(u - 1) * 28 * 4>(stageAddr);
        }
        double_steps<BIG, S + 1, NW>(a0, a1, w, b, v, stageAddr, outAddr, pending);
    }
}

template <int COUNT>
DEVFN void flush_row(const float* stage, float* op, const int lane) {
    if (lane < OW) {
        float v[COUNT];
#pragma unroll
        for (int c = 0; c < COUNT; ++c) v[c] = stage[c * 28 + lane];
#pragma unroll
        for (int c = 0; c < COUNT; ++c) op[c * (OH * OW)] = v[c];
    }
    __syncwarp();
}

// BIG: channels 0..63, two accumulators. Otherwise: channels 64..95, two conv rows stacked along M.
template <bool BIG>
DEVFN void consumer(unsigned char* smem, Control& ctl, const uint4* __restrict__ wpack,
                    const float* __restrict__ bias, float* __restrict__ out, const int r0, const int r1) {
    constexpr int NW = BIG ? 24 : 33;
    constexpr int NH = BIG ? 2 : 1;
    constexpr int MINE = BIG ? 1 : 2;
    const int t = threadIdx.x & 127;
    const int lane = t & 31, warp = t >> 5, g = lane >> 2, q = lane & 3;
    const int chb = BIG ? 16 * warp : 64 + 8 * warp;

    if constexpr (!BIG) named_arrive<1, 256>();

    uint4 w[NW];
#pragma unroll
    for (int s = 0; s < NW; ++s) w[s] = wpack[s * 256 + (BIG ? 0 : 128) + t];
    float bs[NH];
#pragma unroll
    for (int h = 0; h < NH; ++h) bs[h] = bias[chb + g + 8 * h];
#pragma unroll
    for (int s = 0; s < NW; ++s) asm volatile("" : "+r"(w[s].x), "+r"(w[s].y), "+r"(w[s].z), "+r"(w[s].w));

    float* stage = reinterpret_cast<float*>(smem + kStageOff) + chb * 28;
    const u32 stageAddr = saddr(stage + min(lane, 27));
    const u32 descBase = (saddr(smem) & 0x3FFFFu) >> 4;
    const u32 fullBar = saddr(ctl.full), emptyBar = saddr(ctl.empty);
    const int srcLane = (lane & 28) | ((q + 1) & 3);
    u32 n = 0;

#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
        int seg = 0;
#pragma unroll 1
        for (int img = r0 / OH; img * OH < r1; ++img, ++seg) {
            const int p0 = max(r0 - img * OH, 0), p1 = min(r1 - img * OH, OH);
            float carry[NH][14];

            // The segment's first conv row.
            {
                u32 b[3];
#pragma unroll
                for (int i = 0; i < 3; ++i) b[i] = descBase + ((n + i) % kRing) * (kSlot >> 4);
                wait_two_slots(fullBar, n + 1);
                __syncwarp();
                named_sync<MINE, 256>();
                float acc[28];
                wg_fence();
                single_steps<BIG, 0, NW>(acc, w, b);
                wg_commit();
                wg_wait();
                pin(acc);
                if (lane == 0) mb_arrive(emptyBar + 8 * (n % kRing));
#pragma unroll
                for (int h = 0; h < NH; ++h) {
#pragma unroll
                    for (int k = 0; k < 14; ++k) carry[h][k] = __fadd_rn(acc[4 * (k >> 1) + 2 * h + (k & 1)], 0.0f);
                }
                n += 1;
            }
            const float un = *reinterpret_cast<volatile float*>(&ctl.segUnscale[seg]);
            // op points at the row that the staging tile holds.
            float* op = out + (((long long)img * 96 + chb) * (OH * OW) + (p0 - 1) * OW + lane);

#pragma unroll 1
            for (int p = p0; p < p1; ++p) {
                u32 b[4];
#pragma unroll
                for (int i = 0; i < 4; ++i) b[i] = descBase + ((n + i) % kRing) * (kSlot >> 4);
                const u32 pending = (lane < OW && p > p0) ? 1u : 0u;
                const u64 outAddr = (u64)__cvta_generic_to_global(op);
                wait_two_slots(fullBar, n + 2);
                __syncwarp();
                named_sync<MINE, 256>();

                float m[NH][14];
                float moving[16];
                if constexpr (BIG) {
                    float a0[28], a1[28];
                    wg_fence();
                    double_steps<BIG, 0, NW>(a0, a1, w, b, moving, stageAddr, outAddr, pending);
                    wg_commit();
                    wg_wait();
                    pin(a0);
                    pin(a1);
                    if (lane < 2) mb_arrive(emptyBar + 8 * ((n + lane) % kRing));
#pragma unroll
                    for (int h = 0; h < NH; ++h) {
#pragma unroll
                        for (int k = 0; k < 14; ++k) {
                            const int i = 4 * (k >> 1) + 2 * h + (k & 1);
                            m[h][k] = maxn(maxn(carry[h][k], a0[i]), a1[i]);
                            carry[h][k] = __fadd_rn(a1[i], 0.0f);
                        }
                    }
                } else {
                    float acc[28];
                    wg_fence();
                    double_steps<BIG, 0, NW>(acc, acc, w, b, moving, stageAddr, outAddr, pending);
                    wg_commit();
                    wg_wait();
                    pin(acc);
                    if (lane < 2) mb_arrive(emptyBar + 8 * ((n + lane) % kRing));
#pragma unroll
                    for (int k = 0; k < 14; ++k) {
                        const int i = 4 * (k >> 1) + (k & 1);
                        m[0][k] = maxn(maxn(carry[0][k], acc[i]), acc[i + 2]);
                        carry[0][k] = __fadd_rn(acc[i + 2], 0.0f);
                    }
                }
                n += 2;

                // Horizontal max, unscale, bias, ReLU. Column 27 of the staging tile is never stored.
                __syncwarp();
#pragma unroll
                for (int h = 0; h < NH; ++h) {
                    float nb[7];
#pragma unroll
                    for (int j = 0; j < 7; ++j) {
                        const float here = m[h][2 * j];
                        const float ahead = m[h][j < 6 ? 2 * j + 2 : 2 * j];
                        nb[j] = __shfl_sync(0xffffffffu, q == 0 ? ahead : here, srcLane);
                    }
#pragma unroll
                    for (int j = 0; j < 7; ++j) {
                        const float v = maxn(maxn(m[h][2 * j], m[h][2 * j + 1]), nb[j]);
                        stage[(g + 8 * h) * 28 + 4 * j + q] = maxn(fmaf(v, un, bs[h]), 0.0f);
                    }
                }
                __syncwarp();
                op += OW;
                if constexpr (!kDefer) flush_row<8 * NH>(stage, op, lane);
            }

            // The segment's last two slots, and its last row.
            if (lane < 2) mb_arrive(emptyBar + 8 * ((n + lane) % kRing));
            __syncwarp();
            n += 2;
            if constexpr (kDefer) flush_row<8 * NH>(stage, op, lane);
        }
        if (pass == 1) break;
        named_sync<4, 384>();
        if (__shfl_sync(0xffffffffu, *reinterpret_cast<volatile int*>(&ctl.redo), 0) == 0) break;
    }
    if constexpr (BIG) named_sync<1, 256>();  // takes the other consumer's last hand-over
}

// ---------------------------------------------------------------- producer

// Starts the copy of the team's next row group (input rows 4g-2 .. 4g+1), if any, and moves the cursor on by two.
DEVFN void load_next(const float* __restrict__ x, u32 rawBase, u32 rawBar, int slot, int& limg, int& lg,
                     const int r1, const bool leader) {
    if (limg * OH < r1) {
        if (leader) {
            const int top = 4 * lg - 2;
            const int y0 = max(top, 0), y1 = min(top + 4, IH);
            const u32 bytes = (u32)(y1 - y0) * kRowBytes;
            const u32 bar = rawBar + 8 * slot;
            const u32 dst = rawBase + slot * kRawBytes + (y0 - top) * kRowBytes;
            const float* src = x + (long long)limg * (3 * IH * IW) + y0 * IW;
            mb_expect(bar, 3 * bytes);
#pragma unroll
            for (int c = 0; c < 3; ++c) bulk_load(dst + c * 4 * kRowBytes, src + c * (IH * IW), bytes, bar);
        }
        const int last = 2 * min(r1 - limg * OH, OH) + 2;
        lg += 2;
        if (lg > last) {
            lg -= last + 1;
            ++limg;
        }
    }
    __syncwarp();
}

template <int P, int K>
DEVFN u32 make_word(const float (&v)[48], const float (&f)[3]) {
    constexpr int a = cell_elem(P, 2 * K);
    constexpr int b = cell_elem(P, 2 * K + 1);
    return pack2(v[a] * f[a >> 4], v[b] * f[b >> 4]);
}
template <int P>
DEVFN uint4 make_chunk(const float (&v)[48], const float (&f)[3]) {
    return make_uint4(make_word<P, 0>(v, f), make_word<P, 1>(v, f), make_word<P, 2>(v, f), make_word<P, 3>(v, f));
}

DEVFN void producer(unsigned char* smem, Control& ctl, const float* __restrict__ x,
                    const float* __restrict__ gains, const int r0, const int r1) {
    const int t = threadIdx.x & 127, lane = t & 31;
    const int team = __shfl_sync(0xffffffffu, t >> 6, 0);
    // Input columns 4 quad .. 4 quad + 3: the right half of cell quad and the left half of cell quad + 1.
    const int quad = 31 * ((t >> 5) & 1) + lane - 1;
    const bool inside = quad >= 0 && quad < IW / 4;
    const bool leader = (t & 63) == 63;
    const int teamOff = kRawOff + team * (kTeamRaw * kRawBytes);
    const u32 rawBase = saddr(smem) + teamOff;
    const u32 fullBar = saddr(ctl.full), emptyBar = saddr(ctl.empty);
    const u32 rawBar = saddr(ctl.raw) + team * (8 * kTeamRaw);
    const float4* rawPtr = reinterpret_cast<const float4*>(smem + teamOff) + quad;

    float gain[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) gain[c] = gains[c];

    u32 n = (u32)team, rawPhase = 0;
    int rs = 0;
    int skew = team;  // the team's first slot within the segment; segments have an odd number of slots

#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
        int limg = r0 / OH;
        int lg = 2 * (r0 - limg * OH) + skew;
#pragma unroll 1
        for (int i = 0; i < kTeamRaw; ++i) {
            const int slot = rs + i >= kTeamRaw ? rs + i - kTeamRaw : rs + i;
            load_next(x, rawBase, rawBar, slot, limg, lg, r1, leader);
        }

        int seg = 0;
#pragma unroll 1
        for (int img = r0 / OH; img * OH < r1; ++img, ++seg) {
            const int g0 = 2 * max(r0 - img * OH, 0) + skew, g1 = 2 * min(r1 - img * OH, OH) + 2;
            float am = 0.0f, scale = 1.0f;
#pragma unroll 1
            for (int g = g0; g <= g1; g += 2) {
                mb_wait(rawBar + 8 * rs, rawPhase);
                const float4* src = rawPtr + rs * (kRawBytes / 16);
                float v[48];
#pragma unroll
                for (int i = 0; i < 48; ++i) v[i] = 0.0f;
#pragma unroll
                for (int pair = 0; pair < 2; ++pair) {
                    const int y = 4 * g - 2 + 2 * pair;  // rows outside the image are padding
                    if (inside && (pair == 1 || g > 0) && y < IH) {
#pragma unroll
                        for (int k = 0; k < 6; ++k) {
                            const int row = 4 * (k >> 1) + 2 * pair + (k & 1);  // 4 * channel + row
                            if (IH % 2 != 0 && y + (k & 1) >= IH) continue;
                            const float4 in = src[row * (IW / 4)];
                            v[4 * row + 2] = in.x;
                            v[4 * row + 3] = in.y;
                            v[4 * row + 0] = in.z;
                            v[4 * row + 1] = in.w;
                        }
                    }
                }
#pragma unroll
                for (int c = 0; c < 3; ++c) {
                    float part[4];
#pragma unroll
                    for (int r = 0; r < 4; ++r) {
                        const int i = 16 * c + 4 * r;
                        part[r] = amax4(v[i], v[i + 1], v[i + 2], v[i + 3]);
                    }
                    const float top = fmaxf(fmaxf(part[0], part[1]), fmaxf(part[2], part[3])) * gain[c];
                    if (top <= FLT_MAX) am = fmaxf(am, top);
                }
                __syncwarp();

                // Both teams agree on the segment's scale, from their first slots.
                if (g == g0) {
                    u32 bits;
                    if (pass == 0) {
                        bits = __reduce_max_sync(0xffffffffu, __float_as_uint(am));
                        if (lane == 0) atomicMax(&ctl.segFirst[seg], bits);
                        __syncwarp();
                        named_sync<3, 128>();
                        bits = *reinterpret_cast<volatile u32*>(&ctl.segFirst[seg]);
                    } else {
                        bits = *reinterpret_cast<volatile u32*>(&ctl.segAmax[seg]);
                    }
                    const int es = max(-60, min(60, (pass == 0 ? 8 : 14) - ((int)(bits >> 23) - 127)));
                    scale = two_to(es);
                    if (t == 63) ctl.segUnscale[seg] = two_to(-13 - es);
                    __syncwarp();
                }

                float f[3];
#pragma unroll
                for (int c = 0; c < 3; ++c) f[c] = gain[c] * scale;
                uint4 c2 = make_chunk<2>(v, f);
                uint4 c4 = make_chunk<4>(v, f);
                c2.x = __shfl_up_sync(0xffffffffu, c2.x, 1);
                c4.x = __shfl_up_sync(0xffffffffu, c4.x, 1);
                c4.y = __shfl_up_sync(0xffffffffu, c4.y, 1);
                c4.z = __shfl_up_sync(0xffffffffu, c4.z, 1);
                const uint4 c0 = make_chunk<0>(v, f);
                const uint4 c1 = make_chunk<1>(v, f);
                const uint4 c3 = make_chunk<3>(v, f);
                const uint4 c5 = make_chunk<5>(v, f);

                const u32 slot = n % kRing;
                mb_wait(emptyBar + 8 * slot, ((n / kRing) & 1) ^ 1);
                // Chunks 0..61 of every plane are written, the zero padding included.
                unsigned char* dst = smem + ((int)slot * kSlot + 16 * (quad + 1));
                if (lane < 31) {
                    *reinterpret_cast<uint4*>(dst) = c0;
                    *reinterpret_cast<uint4*>(dst + kPlane) = c1;
                }
                if (lane > 0) {
                    *reinterpret_cast<uint4*>(dst + (2 * kPlane - 16)) = c2;
                    *reinterpret_cast<uint4*>(dst + (3 * kPlane - 16)) = c3;
                    *reinterpret_cast<uint4*>(dst + (4 * kPlane - 16)) = c4;
                    *reinterpret_cast<uint4*>(dst + (5 * kPlane - 16)) = c5;
                    if (slot == 0) *reinterpret_cast<uint4*>(dst + (kMirror + 4 * kPlane - 16)) = c4;
                }
                proxy_fence();
                __syncwarp();
                team_sync(team);
                if (leader) mb_arrive(fullBar + 8 * slot);
                load_next(x, rawBase, rawBar, rs, limg, lg, r1, leader);
                n += 2;
                if (++rs == kTeamRaw) {
                    rs = 0;
                    rawPhase ^= 1;
                }
            }
            skew ^= 1;
            if (pass == 0) {
                const u32 bits = __reduce_max_sync(0xffffffffu, __float_as_uint(am));
                if (lane == 0) {
                    atomicMax(&ctl.segAmax[seg], bits);
                    if (__uint_as_float(bits) * scale > 65000.0f) atomicOr(&ctl.redo, 1);
                }
                __syncwarp();
            }
        }
        if (pass == 1) break;
        named_sync<4, 384>();
        if (__shfl_sync(0xffffffffu, *reinterpret_cast<volatile int*>(&ctl.redo), 0) == 0) break;
    }
}

extern "C" __global__ void __launch_bounds__(384, 1) conv_pool(const float* __restrict__ x,
                                                               const uint4* __restrict__ wpack,
                                                               const float* __restrict__ gains,
                                                               const float* __restrict__ bias,
                                                               float* __restrict__ out) {
    extern __shared__ __align__(128) unsigned char smem[];
    __shared__ Control ctl;
    const int tid = threadIdx.x;
    const int r0 = (int)((long long)blockIdx.x * kRows / BLOCKS);
    const int r1 = (int)((long long)(blockIdx.x + 1) * kRows / BLOCKS);

    if (tid < (int)kRing) {
        mb_init(saddr(&ctl.full[tid]), 1);
        mb_init(saddr(&ctl.empty[tid]), 8);
        if (tid < 2 * kTeamRaw) mb_init(saddr(&ctl.raw[tid]), 1);
        if (tid == 0) ctl.redo = 0;
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    for (int i = tid; i < kMaxSeg; i += 384) {
        ctl.segFirst[i] = 0;
        ctl.segAmax[i] = 0;
    }
    proxy_fence();
    __syncthreads();

    const int role = __shfl_sync(0xffffffffu, tid >> 7, 0);
    if (role == 2) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kProdRegs) : "memory");
        producer(smem, ctl, x, gains, r0, r1);
    } else if (role == 0) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kBigRegs) : "memory");
        consumer<true>(smem, ctl, wpack, bias, out, r0, r1);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 208;" ::: "memory");
        consumer<false>(smem, ctl, wpack, bias, out, r0, r1);
    }
}
