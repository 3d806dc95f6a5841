// Products of bfloat16 values, which go to shared memory as they are, READ channels at a time.
//
// A step has 64 terms. Each of the STAGES holds one, in lines of 64 values: first the left factor's, then the right's.
// A line is a row or a column of the product. With ACROSS it is one term instead, of 64 rows or columns.
#include "tiles.cuh"

constexpr int STEP = 64, LINE = 128;  // terms, and bytes
constexpr int STAGE = (ROWS + (COLUMNS + 63) / 64 * 64) * LINE;
// A block that is alone on its processor starts each step's product before the last one has ended.
constexpr int RUNNING = COLUMNS > 128 && STAGES > 3, AHEAD = STAGES - 1 - RUNNING;

__device__ inline unsigned stage_address(int stage) {
  extern __shared__ __align__(1024) char stages[];
  return shared_address(stages) + stage * STAGE;
}

// The cells of 16 bytes change places from line to line, which spreads each column of them over all banks.
__device__ inline unsigned spot(int line, int byte) { return line * LINE + (byte ^ line % 8 * 16); }

template <class T>
__device__ const T* in_shared(unsigned address) { return static_cast<const T*>(__cvta_shared_to_generic(address)); }

template <int BYTES>
__device__ void copy_or_zero(unsigned target, const void* source, bool exists) {
  if (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(exists ? 16 : 0));
  else asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(target), "l"(source), "r"(exists ? 8 : 0));
}

// Each warp gathers 16 lines of the left factor, and a thread the same piece of several.
constexpr int PIECES = STEP / READ, LINES_EACH = 16 * PIECES / 32;
__device__ inline int own_piece() { return threadIdx.x % PIECES; }
__device__ inline int own_line(int index) { return threadIdx.x / 32 * 16 + index * (32 / PIECES) + threadIdx.x % 32 / PIECES; }

__device__ inline void gather(unsigned stage, int index, const Value* x, Point point, int2 tap) {
  copy_or_zero<LINE / PIECES>(stage + spot(own_line(index), LINE / PIECES * own_piece()), x + (point.offset + tap.x), !(point.outside & tap.y));
}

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

__device__ inline void end_fetch() { asm volatile("cp.async.commit_group;"); }

// Calls multiply(step, its stage) for each. The first AHEAD must be on their way, and fetch(step, stage) sends for the rest.
template <class Fetch, class Multiply>
__device__ void each_step(Tile& tile, Steps steps, Fetch fetch, Multiply multiply) {
  auto next = [](int stage) { return stage == STAGES - 1 ? 0 : stage + 1; };
  if (steps.first >= steps.end) return;  // Without this the assembler waits after every product.
#pragma unroll 1
  for (int step = steps.first, stage = 0, free = AHEAD; step < steps.end; ++step, stage = next(stage), free = next(free)) {
    asm volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
    share_factors();
    multiply(step, stage_address(stage));
    if (step + AHEAD < steps.end) fetch(step + AHEAD, stage_address(free));
    end_fetch();
    tile.await_all_but<RUNNING>();
  }
  tile.await_all();
}
