// The MMAs of one stage whose operands are both bf16, in swizzled lines of shared memory. A line is LINE_BYTES of the tile
// along K: a row of A or a column of B. If TRANSPOSED, a line holds 64 rows or columns at one index of K. `stage` is the
// stage's address. mma.cuh has the Accumulators, and pipeline.cuh the swizzle.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <bool TRANSPOSED>
__device__ void start_mma(Accumulators& acc, unsigned stage) {
  // A wgmma matrix descriptor: in units of 16 bytes the start, the stride of 64 columns and that of 8 lines; then the 128-byte swizzle.
  auto descriptor = [](unsigned start) { return (start & 0x3ffff) >> 4 | 512ull << 16 | 64ull << 32 | 1ull << 62; };
  const unsigned long long a = descriptor(stage + threadIdx.x / 128 * 64 * LINE_BYTES), b = descriptor(stage + TILE_M * LINE_BYTES);
  auto& sums = acc.sums;
  acc.begin_group();
  UNROLLED(k16, TILE_K / 16) {
    const int k_offset = k16 * (TRANSPOSED ? LINE_BYTES : 2);  // in the descriptor's units of 16 bytes
    asm volatile(WGMMA_A_IN_SHARED : ACCUMULATOR_OPERANDS : "l"(a + k_offset), "l"(b + k_offset), "n"(int(TRANSPOSED)));
  }
  acc.commit_group();
}
#else
// Loads 16 rows or columns from `first` on, over 16 of K, as four 8x8 matrices.
template <bool TRANSPOSED>
__device__ uint4 fragment(unsigned lines, int first, int k16) {
  const int matrix = threadIdx.x % 32 / 8, index = first + matrix % 2 * 8, k = 16 * k16 + matrix / 2 * 8;
  const unsigned at = lines + (TRANSPOSED ? swizzled(index / 64 * 64 + k + threadIdx.x % 8, index % 64 * 2) : swizzled(index + threadIdx.x % 8, 2 * k));
  uint4 f;
  if (TRANSPOSED) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w) : "r"(at));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w) : "r"(at));
  return f;
}

// Before Hopper the MMAs are synchronous, so they have ended on return.
template <bool TRANSPOSED>
__device__ void start_mma(Accumulators& acc, unsigned stage) {
  UNROLLED(k16, TILE_K / 16) {
    const uint4 a = fragment<TRANSPOSED>(stage, threadIdx.x / 32 * 16, k16);
    UNROLLED(pair, TILE_N / 16) {
      const uint4 b = fragment<TRANSPOSED>(stage + TILE_M * LINE_BYTES, 16 * pair, k16);
      acc.multiply(2 * pair, a, {b.x, b.z}), acc.multiply(2 * pair + 1, a, {b.y, b.w});
    }
  }
}
#endif
