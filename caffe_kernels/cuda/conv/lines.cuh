// A stage's product, if its values are bfloat16. The right factor is in lines too.
// A line is a row or a column of the product. With ACROSS it is one term instead, of 64 rows or columns.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <bool ACROSS>
__device__ void start_product(Tile& tile, unsigned stage) {
  // In units of 16 bytes: the start, the distance to the next 64 columns, and that to the next 8 lines; then the swizzle.
  auto describe = [](unsigned start) { return (start & 0x3ffff) >> 4 | 512ull << 16 | 64ull << 32 | 1ull << 62; };
  const unsigned long long left = describe(stage + threadIdx.x / 128 * 64 * LINE), right = describe(stage + ROWS * LINE);
  auto& sums = tile.sums;
  tile.open_batch();
  UNROLLED(sixteen, STEP / 16) {
    const int skipped = sixteen * (ACROSS ? LINE : 2);
    asm volatile(PRODUCT_FROM_SHARED : EACH_SUM : "l"(left + skipped), "l"(right + skipped), "n"(int(ACROSS)));
  }
  tile.close_batch();
}
#else
// Sixteen rows or columns from the `first`, by sixteen terms, as four squares.
template <bool ACROSS>
__device__ uint4 fragment(unsigned lines, int first, int sixteen) {
  const int square = threadIdx.x % 32 / 8, place = first + square % 2 * 8, term = 16 * sixteen + square / 2 * 8;
  const unsigned at = lines + (ACROSS ? spot(place / 64 * 64 + term + threadIdx.x % 8, place % 64 * 2) : spot(place + threadIdx.x % 8, 2 * term));
  uint4 f;
  if (ACROSS) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w) : "r"(at));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w) : "r"(at));
  return f;
}

template <bool ACROSS>
__device__ void start_product(Tile& tile, unsigned stage) {
  UNROLLED(sixteen, STEP / 16) {
    const uint4 a = fragment<ACROSS>(stage, threadIdx.x / 32 * 16, sixteen);
    UNROLLED(pair, COLUMNS / 16) {
      const uint4 b = fragment<ACROSS>(stage + ROWS * LINE, 16 * pair, sixteen);
      tile.multiply(2 * pair, a, {b.x, b.z}), tile.multiply(2 * pair + 1, a, {b.y, b.w});
    }
  }
}
#endif
