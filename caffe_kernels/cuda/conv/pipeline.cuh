// The multistage mainloop: a ring of STAGES k-tiles in shared memory, which cp.async fills COPY_WIDTH channels at a time.
// A stage holds TILE_M lines of operand A, and then operand B.

// A block that is alone on its SM starts each k-tile's MMAs before the previous ones end, and so prefetches one stage less.
constexpr int OVERLAP = BF16_VALUES && TILE_N > 128 && STAGES > 3, PREFETCH = STAGES - 1 - OVERLAP;

__device__ inline unsigned stage_address(int stage) {
  extern __shared__ __align__(1024) char stages[];
  return shared_address(stages) + stage * STAGE_BYTES;
}

// The offset of a byte in a stage. The XOR swizzle of 16-byte chunks avoids bank conflicts.
__device__ inline unsigned swizzled(int line, int byte) { return line * LINE_BYTES + (byte ^ (BF16_VALUES ? line % 8 * 16 : line % 2 * 64)); }

template <class T>
__device__ const T* in_shared(unsigned address) { return static_cast<const T*>(__cvta_shared_to_generic(address)); }

template <int BYTES>
__device__ void copy_or_zero(unsigned target, const void* source, bool exists) {
  if (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(exists ? 16 : 0));
  else asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(target), "l"(source), "r"(exists ? 8 : 0));
}

// Each warp gathers 16 lines of operand A, and each thread copies the same chunk of several lines.
constexpr int CHUNKS_PER_LINE = TILE_K / COPY_WIDTH, LINES_PER_THREAD = 16 * CHUNKS_PER_LINE / 32;
__device__ inline int thread_chunk() { return threadIdx.x % CHUNKS_PER_LINE; }
__device__ inline int thread_line(int index) { return threadIdx.x / 32 * 16 + index * (32 / CHUNKS_PER_LINE) + threadIdx.x % 32 / CHUNKS_PER_LINE; }

__device__ inline void gather(unsigned stage, int index, const Value* x, PixelWindow window, int2 tap) {
  copy_or_zero<LINE_BYTES / CHUNKS_PER_LINE>(stage + swizzled(thread_line(index), LINE_BYTES / CHUNKS_PER_LINE * thread_chunk()), x + (window.offset + tap.x), !(window.outside & tap.y));
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;"); }

// Calls multiply(k_tile, stage) for each k-tile. The caller has issued the first PREFETCH copies, and `fetch` issues the rest.
template <class Fetch, class Multiply>
__device__ void mainloop(Accumulators& acc, KRange k_tiles, Fetch fetch, Multiply multiply) {
  auto next = [](int stage) { return stage == STAGES - 1 ? 0 : stage + 1; };
  if (k_tiles.first >= k_tiles.end) return;  // Without this line, ptxas serialises the wgmma instructions.
#pragma unroll 1
  for (int k_tile = k_tiles.first, stage = 0, free = PREFETCH; k_tile < k_tiles.end; ++k_tile, stage = next(stage), free = next(free)) {
    asm volatile("cp.async.wait_group %0;" ::"n"(PREFETCH - 1) : "memory");
    sync_operands();
    multiply(k_tile, stage_address(stage));
    if (k_tile + PREFETCH < k_tiles.end) fetch(k_tile + PREFETCH, stage_address(free));
    commit_copies();
    OVERLAP ? acc.wait_all_but_one() : acc.wait_all();
  }
  acc.wait_all();
}
