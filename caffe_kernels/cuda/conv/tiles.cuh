// Matrix products on tensor cores, for compute capability 8.0 and up: the sums, and where their terms are read.
// A block has TEAMS teams of four warps, and each team makes 64 rows by COLUMNS.

constexpr int BLOCK = 128 * TEAMS, ROWS = 64 * TEAMS;
constexpr int LINE = 128, STEP = LINE / sizeof(Value);  // bytes, and the terms of the sum that are taken at a time
constexpr int RESIDENT_TEAMS = COLUMNS > 128 ? 2 : COLUMNS > (NARROW && STAGES == 3 ? 64 : 32) ? 4 : 6;  // as registers allow

#define TENSOR_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT_TEAMS / TEAMS)

// A thread is one of four that share two rows, 8 apart.
__device__ inline int first_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }
__device__ inline int seat() { return threadIdx.x % 4; }

// A thread's sums are RUN neighbours in memory, out of every SPAN outputs. This is the output that a column stands for.
constexpr int RUN = 16 / sizeof(Value), SPAN = 4 * RUN;
__device__ inline int in_memory(int column) { return column / SPAN * SPAN + column % 8 / 2 * RUN + column % SPAN / 8 * 2 + column % 2; }

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A barrier after which the tensor cores see what the block wrote to shared memory.
__device__ inline void share_factors() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

struct Tile {
  float sums[COLUMNS / 8][2][2];  // for each panel of eight columns: this thread's two rows, by the two columns at its seat

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // A team's products run in the background, in batches.
  __device__ void open_batch() { asm volatile("wgmma.fence.sync.aligned;" : EACH_SUM::"memory"); }
  __device__ void close_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  __device__ void await_all_but_one() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }
  __device__ void await_all() { asm volatile("wgmma.wait_group.sync.aligned 0;" : EACH_SUM::"memory"); }
#else
  __device__ void open_batch() {}
  __device__ void close_batch() {}
  __device__ void await_all_but_one() {}
  __device__ void await_all() {}

  // One warp's 16 rows, by 16 terms, by one panel.
  __device__ void multiply(int panel, uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col" TYPES ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[panel][0][0]), "+f"(sums[panel][0][1]), "+f"(sums[panel][1][0]), "+f"(sums[panel][1][1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
#endif
};

// Where one point of a geometry starts to read, and which taps fall outside the image: a bit for each row of taps,
// and from bit 16 on one for each column. A point past the end is outside for all. A tap is an offset, and its two bits.
struct alignas(8) Point {
  int offset;
  unsigned outside;
};

__device__ inline unsigned taps_outside(const Axis& axis, int start) {
  unsigned bits = 1 << 15;
#pragma unroll 1
  for (int tap = 0; tap < axis.taps; ++tap) bits |= (unsigned(start + tap * axis.step) >= axis.extent) << tap;
  return bits;
}

// Where a point's first tap is. In a square that hangs over the edge, the point before stands in for the missing one.
__device__ inline int start_of(const Axis& axis, int point, bool second) {
  const int start = axis.origin + point * axis.stride, next = start + axis.stride;
  return second && next + (axis.taps - 1) * axis.step < axis.extent - axis.origin ? next : start;
}

// `target` receives the offset of the row's result, or -1 past the end.
// The rows of a square are a thread's own two, and those of the thread four further on.
__device__ inline Point locate(const Walk& walk, unsigned row, bool pools, int depth, int& target) {
  const Axis &down = walk.geometry.down, &across = walk.geometry.across;
  const unsigned point = pools ? row / 16 * 4 + row % 8 / 2 : row, line = point / walk.line, image = line / walk.image;
  const unsigned i = line - image * down.points, j = point - line * across.points;
  const int h = start_of(down, i << pools, pools && row & 8), w = start_of(across, j << pools, pools && row & 1);
  const bool exists = image < walk.geometry.images;
  target = exists ? image * walk.geometry.image_step + i * down.target_step + j * across.target_step : -1;
  const int offset = ((image * down.extent + h) * across.extent + w) * walk.geometry.channels + blockIdx.y * depth;
  return {offset, exists ? taps_outside(down, h) | taps_outside(across, w) << 16 : ~0u};
}

// This block's share of some steps.
struct Steps {
  int first, end;

  __device__ Steps(int count, int share) : first(min(share * int(blockIdx.z), count)), end(min(first + share, count)) {}
};

// This block's part of the filters' gradient. A thread's two rows are stored as neighbours.
__device__ inline void store_partials(const WeightGradient& job, const Tile& tile, int block_row, int first_column) {
  const int row = block_row + first_row() / 16 * 16 + first_row() % 8 * 2;
  float* partial = job.partials + ((size_t)blockIdx.z * gridDim.y + blockIdx.y) * job.outputs * job.terms + row;
  UNROLLED(panel, COLUMNS / 8) UNROLLED(i, 2) {
    const int column = first_column + 8 * panel + 2 * seat() + i;
    if (row < job.terms && column < job.outputs)
      *reinterpret_cast<float2*>(partial + (size_t)column * job.terms) = {tile.sums[panel][0][i], tile.sums[panel][1][i]};
  }
}

__device__ inline float& column_sum(const WeightGradient& job, int share, int column) {
  return job.column_sums[((size_t)share * gridDim.y + blockIdx.y) * job.outputs + column];
}
