// MMAs of float32 values, each rounded to fp16 if FP16 and otherwise to bf16. With two COMPONENTS, a value is split into a
// big component and a small one for the rounding error, as in 3xTF32. Operand A is in registers, and B in shared memory.

// Two consecutive values along K, packed into a register for each component. The big component saturates, leaving any
// infinity to the small one. An infinite big one would meet both of the other operand's, whose signs can differ: a NaN.
struct SplitPair {
  unsigned components[COMPONENTS];

  SplitPair() = default;
  __device__ SplitPair(float first, float second) {
    UNROLLED(part, COMPONENTS - 1) {
      if (FP16) {
        asm("{.reg .f16 a, b; .reg .f32 c, d; cvt.rn.satfinite.f16x2.f32 %0, %2, %1; mov.b32 {a, b}, %0;"
            "cvt.f32.f16 c, a; cvt.f32.f16 d, b; sub.f32 %1, %1, c; sub.f32 %2, %2, d;}"
            : "=r"(components[part]), "+f"(first), "+f"(second));
      } else {
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(components[part]) : "f"(first), "f"(second));
        first -= __uint_as_float(components[part] << 16);
        second -= __uint_as_float(components[part] & 0xffff0000);
      }
    }
    if (FP16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(components[COMPONENTS - 1]) : "f"(first), "f"(second));
    else components[COMPONENTS - 1] = pack_bf16(first, second);
  }
};

// Fp16 has three bits more than bf16 but little range, so each row of A and each column of B is scaled by the power of two
// that brings its largest value near 2^8, and the accumulators are descaled at the end. Before that, if the weights differ
// widely in magnitude along K, that magnitude moves from B into A (InputScales in jobs.py).
constexpr float MAX_SCALE = 0x1p100f;
// Between undoing the row's scale and the column's, an accumulator is kept this much too small, so that it cannot overflow.
constexpr float HEADROOM = 0x1p20f;

__device__ inline float power_of_two(int exponent) { return __uint_as_float(max(min(exponent, 126), -126) + 127 << 23); }
__device__ inline int exponent_of(float positive) { return int(__float_as_uint(positive) >> 23) - 127; }
__device__ inline float scale_for(float largest) { return fminf(power_of_two(8 - exponent_of(largest)), MAX_SCALE); }
__device__ inline float inverse(float power) { return __uint_as_float((2 * 127 << 23) - __float_as_uint(power)); }

// One k-tile of eight columns of operand B. A cell holds a quarter of one column: eight values along K.
struct PanelB {
  uint4 cells[COMPONENTS][4][8];

  __device__ void set(int quarter, int column, const float (&values)[8]) {
    const SplitPair a(values[0], values[1]), b(values[2], values[3]), c(values[4], values[5]), d(values[6], values[7]);
    UNROLLED(part, COMPONENTS) cells[part][quarter][column] = {a.components[part], b.components[part], c.components[part], d.components[part]};
  }
};

// A thread's part of one k-tile of operand A: a pair for each quarter of the k-tile and each of its two rows.
using FragmentA = SplitPair[4][2];

// Multiplies one k-tile. The product of the two small components is below the rounding error, and is left out.
__device__ inline void start_mma(Accumulators& acc, const FragmentA& fragment, const PanelB* panels) {
  acc.begin_group();
  UNROLLED(half, 2) UNROLLED(i, COMPONENTS) UNROLLED(j, COMPONENTS - i) {
    const SplitPair(*pairs)[2] = fragment + 2 * half;
    const uint4 a = {pairs[0][0].components[i], pairs[0][1].components[i], pairs[1][0].components[i], pairs[1][1].components[i]};
    const uint4* cells = panels->cells[j][2 * half];
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    // A wgmma matrix descriptor, in units of 16 bytes: the start, the stride of the quarters, and that of the panels.
    const unsigned long long b = (shared_address(cells) & 0x3ffff) >> 4 | 8ull << 16 | (sizeof(PanelB) / 16ull) << 32;
    auto& sums = acc.sums;
    asm volatile(WGMMA_A_IN_REGISTERS : ACCUMULATOR_OPERANDS : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
#else
    UNROLLED(panel, TILE_N / 8) {
      const unsigned* b = reinterpret_cast<const unsigned*>(cells) + panel * sizeof(PanelB) / 4 + threadIdx.x % 32;
      acc.multiply(panel, a, {b[0], b[32]});
    }
#endif
  }
  acc.commit_group();
}
