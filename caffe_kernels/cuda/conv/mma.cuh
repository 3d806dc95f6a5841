// What the implicit GEMM kernels share: the accumulators of C = A * B on tensor cores (wgmma on Hopper, otherwise mma.sync
// from compute capability 8.0), and the im2col addressing of operand A. The constants are those of Tiling in jobs.py.
// A block computes a tile of TILE_M x TILE_N, 64 rows for each warpgroup, and takes K in k-tiles of TILE_K.

constexpr int BLOCK_THREADS = 128 * WARPGROUPS, TILE_M = 64 * WARPGROUPS;
constexpr int LINE_BYTES = 128, TILE_K = BF16_VALUES ? 64 : 32;  // One row of a k-tile fills a line of shared memory.
constexpr int WARPGROUPS_PER_SM = TILE_N > 128 ? 2 : TILE_N > (BF16_VALUES && STAGES == 3 ? 64 : 32) ? 4 : 6;  // as registers allow

// Unlike a KERNEL, its body calls wait_for_previous_kernel itself, so that its address arithmetic overlaps that kernel.
#define MMA_KERNEL(Job, job) extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, WARPGROUPS_PER_SM / WARPGROUPS) Job##Kernel(const Job job)

// In the MMA's layout of the accumulators, each quad of four lanes holds two rows: first_row() and the row 8 below.
__device__ inline int first_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }
__device__ inline int quad_lane() { return threadIdx.x % 4; }

// B's columns are permuted in runs of INTERLEAVE, so that a thread holds THREAD_COLUMNS consecutive output channels and
// stores 16 bytes at once. `deinterleave` gives the output channel of a column.
constexpr int THREAD_COLUMNS = BF16_VALUES ? 8 : 4, INTERLEAVE = 4 * THREAD_COLUMNS;
__device__ inline int deinterleave(int column) { return column / INTERLEAVE * INTERLEAVE + column % 8 / 2 * THREAD_COLUMNS + column % INTERLEAVE / 8 * 2 + column % 2; }

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A barrier after which the tensor cores see what the block wrote to shared memory.
__device__ inline void sync_operands() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

struct Accumulators {
  float sums[TILE_N / 8][2][2];  // for each panel of eight columns: this thread's two rows by its two columns

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // A warpgroup's MMAs are asynchronous, and are waited for in groups.
  __device__ void begin_group() { asm volatile("wgmma.fence.sync.aligned;" : ACCUMULATOR_OPERANDS::"memory"); }
  __device__ void commit_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  __device__ void wait_all_but_one() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }
  __device__ void wait_all() { asm volatile("wgmma.wait_group.sync.aligned 0;" : ACCUMULATOR_OPERANDS::"memory"); }
#else
  __device__ void begin_group() {}
  __device__ void commit_group() {}
  __device__ void wait_all_but_one() {}
  __device__ void wait_all() {}

  // Accumulates one warp's 16 rows of one panel, over 16 of K.
  __device__ void multiply(int panel, uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col" MMA_TYPES ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[panel][0][0]), "+f"(sums[panel][0][1]), "+f"(sums[panel][1][0]), "+f"(sums[panel][1][1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
#endif
};

// The input window of one output pixel: its offset in x, and a mask of the filter's taps that fall in the padding, with a
// bit for each row of taps and, from bit 16, for each column. All bits are set for a pixel past the last. A tap, as in
// the job's `taps`, is an int2 of its offset in the window and the bits of its row and its column.
struct alignas(8) PixelWindow {
  int offset;
  unsigned outside;
};

__device__ inline unsigned taps_outside(const Axis& axis, int start) {
  unsigned bits = 1 << 15;
#pragma unroll 1
  for (int tap = 0; tap < axis.taps; ++tap) bits |= (unsigned(start + tap * axis.step) >= axis.extent) << tap;
  return bits;
}

// Where a window starts. `second` asks for the next window of a fused 2x2 pooling, or the same one if the image ends there.
__device__ inline int start_of(const Axis& axis, int point, bool second) {
  const int start = axis.origin + point * axis.stride, next = start + axis.stride;
  return second && next + (axis.taps - 1) * axis.step < axis.extent - axis.origin ? next : start;
}

// The window of a row of the im2col matrix. `target` receives the offset of the row's result in y, or -1 past the last row.
// With fused pooling, the four pixels of a pooling window are a thread's two rows and those of the lane 4 further on.
__device__ inline PixelWindow window_of(const Im2col& im2col, unsigned row, bool pools, int depth, int& target) {
  const Axis &down = im2col.geometry.down, &across = im2col.geometry.across;
  const unsigned point = pools ? row / 16 * 4 + row % 8 / 2 : row, line = point / im2col.width, image = line / im2col.height;
  const unsigned i = line - image * down.points, j = point - line * across.points;
  const int h = start_of(down, i << pools, pools && row & 8), w = start_of(across, j << pools, pools && row & 1);
  const bool exists = image < im2col.geometry.images;
  target = exists ? image * im2col.geometry.image_step + i * down.target_step + j * across.target_step : -1;
  const int offset = ((image * down.extent + h) * across.extent + w) * im2col.geometry.channels + blockIdx.y * depth;
  return {offset, exists ? taps_outside(down, h) | taps_outside(across, w) << 16 : ~0u};
}

// The k-tiles that this block sums under split-K, where blockIdx.z numbers the splits.
struct KRange {
  int first, end;

  __device__ KRange(int count, int per_split) : first(min(per_split * int(blockIdx.z), count)), end(min(first + per_split, count)) {}
};

// Stores this block's split of the weight gradient. A thread's two rows are stored side by side, which the host allows for.
__device__ inline void store_partials(const WeightGradient& job, const Accumulators& acc, int block_row, int first_column) {
  const int row = block_row + first_row() / 16 * 16 + first_row() % 8 * 2;
  float* partial = job.partials + ((size_t)blockIdx.z * gridDim.y + blockIdx.y) * job.outputs * job.rows + row;
  UNROLLED(panel, TILE_N / 8) UNROLLED(i, 2) {
    const int column = first_column + 8 * panel + 2 * quad_lane() + i;
    if (row < job.rows && column < job.outputs)
      *reinterpret_cast<float2*>(partial + (size_t)column * job.rows) = {acc.sums[panel][0][i], acc.sums[panel][1][i]};
  }
}

__device__ inline float& bias_sum(const WeightGradient& job, int part, int column) {
  return job.bias_sums[((size_t)part * gridDim.y + blockIdx.y) * job.outputs + column];
}
