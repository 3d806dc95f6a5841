// A queue of STAGES steps in shared memory, which is filled in the background, READ channels at a time.
// A stage has a line for each row of the left factor, and then the right factor.

constexpr int STAGE = ROWS * LINE + (NARROW ? (COLUMNS + 63) / 64 * 64 : COLUMNS) * 2 * TERMS * STEP;  // as in jobs.py
// A block that is alone on its processor starts each step's product before the last one has ended.
constexpr int RUNNING = NARROW && COLUMNS > 128 && STAGES > 3, AHEAD = STAGES - 1 - RUNNING;

__device__ inline unsigned stage_address(int stage) {
  extern __shared__ __align__(1024) char stages[];
  return shared_address(stages) + stage * STAGE;
}

// The cells of 16 bytes change places from line to line, so that those which are read together lie in different banks.
__device__ inline unsigned spot(int line, int byte) { return line * LINE + (byte ^ (NARROW ? line % 8 * 16 : line % 2 * 64)); }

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
    RUNNING ? tile.await_all_but_one() : tile.await_all();
  }
  tile.await_all();
}
