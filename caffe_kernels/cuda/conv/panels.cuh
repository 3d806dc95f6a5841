// Products of float32 values. A factor is rounded to float16 if HALF and else to bfloat16; with two TERMS, what the
// rounding lost is a second such number. The left factor is in registers, and the right one in shared memory.

// Two neighbours along the sum. Only the last term may be infinite: it meets just the other factor's first,
// where a first term would meet both, whose signs can differ.
struct Pair {
  unsigned terms[TERMS];

  Pair() = default;
  __device__ Pair(float first, float second) {
    UNROLLED(term, TERMS - 1) {
      if (HALF) {
        asm("{.reg .f16 a, b; .reg .f32 c, d; cvt.rn.satfinite.f16x2.f32 %0, %2, %1; mov.b32 {a, b}, %0;"
            "cvt.f32.f16 c, a; cvt.f32.f16 d, b; sub.f32 %1, %1, c; sub.f32 %2, %2, d;}"
            : "=r"(terms[term]), "+f"(first), "+f"(second));
      } else {
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %2, %1;" : "=r"(terms[term]) : "f"(first), "f"(second));
        first -= __uint_as_float(terms[term] << 16);
        second -= __uint_as_float(terms[term] & 0xffff0000);
      }
    }
    if (HALF) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(terms[TERMS - 1]) : "f"(first), "f"(second));
    else terms[TERMS - 1] = narrowed(first, second);
  }
};

// Float16 has three bits more than bfloat16, but little range, so the factors are scaled by powers of two.
// If the terms' weights differ widely in size, that size moves into the inputs, which makes unlike units alike.
// Then each row and each column is boosted until its largest value is near 2^8, and the sums are divided again.
constexpr float LARGEST_BOOST = 0x1p100f;
// A sum is held this much too small between losing its row's boost and its filter's, so that it cannot overflow early.
constexpr float HEADROOM = 0x1p20f;

__device__ inline float power_of_two(int exponent) { return __uint_as_float(max(min(exponent, 126), -126) + 127 << 23); }
__device__ inline int exponent_of(float positive) { return int(__float_as_uint(positive) >> 23) - 127; }
__device__ inline float boost_for(float largest) { return fminf(power_of_two(8 - exponent_of(largest)), LARGEST_BOOST); }
__device__ inline float inverse(float power) { return __uint_as_float((2 * 127 << 23) - __float_as_uint(power)); }

// One step of eight columns of the right factor. Each cell is a quarter of one column's step.
struct Panel {
  uint4 cells[TERMS][4][8];

  __device__ void set(int quarter, int column, const float (&values)[8]) {
    const Pair a(values[0], values[1]), b(values[2], values[3]), c(values[4], values[5]), d(values[6], values[7]);
    UNROLLED(term, TERMS) cells[term][quarter][column] = {a.terms[term], b.terms[term], c.terms[term], d.terms[term]};
  }
};

// Of each quarter of a step, for each of its rows, a thread has the pair at its seat.
using Left = Pair[4][2];

// The product of the two small terms is below the rounding of each, and is left out.
__device__ inline void start_product(Tile& tile, const Left& left, const Panel* right) {
  tile.open_batch();
  UNROLLED(half, 2) UNROLLED(i, TERMS) UNROLLED(j, TERMS - i) {
    const Pair(*pairs)[2] = left + 2 * half;
    const uint4 a = {pairs[0][0].terms[i], pairs[0][1].terms[i], pairs[1][0].terms[i], pairs[1][1].terms[i]};
    const uint4* cells = right->cells[j][2 * half];
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    // In units of 16 bytes: the start, the distance to the next quarter, and that to the next panel.
    const unsigned long long b = (shared_address(cells) & 0x3ffff) >> 4 | 8ull << 16 | (sizeof(Panel) / 16ull) << 32;
    auto& sums = tile.sums;
    asm volatile(PRODUCT_FROM_REGISTERS : EACH_SUM : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
#else
    UNROLLED(panel, COLUMNS / 8) {
      const unsigned* b = reinterpret_cast<const unsigned*>(cells) + panel * sizeof(Panel) / 4 + threadIdx.x % 32;
      tile.multiply(panel, a, {b[0], b[32]});
    }
#endif
  }
  tile.close_batch();
}
