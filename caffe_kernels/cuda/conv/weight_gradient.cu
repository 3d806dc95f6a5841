// Convolution's weight gradient from float32 values, as an implicit GEMM whose K runs over the output pixels. Operand A is
// the transposed im2col matrix, with a row for each weight of a filter. Operand B is dy, with a column for each filter.
#include "mma.cuh"
#include "mma_fp32.cuh"

constexpr int CELLS_PER_THREAD = (4 * TILE_N + BLOCK_THREADS - 1) / BLOCK_THREADS;

__device__ float4 read(const float* x, PixelWindow window, int2 tap) {
  float4 four = {};  // The load is predicated by hand, because the compiler would branch around it.
  asm volatile("{.reg .pred p; setp.eq.u32 p, %5, 0; @p ld.global.v4.f32 {%0, %1, %2, %3}, [%4];}"
               : "+f"(four.x), "+f"(four.y), "+f"(four.z), "+f"(four.w) : "l"(x + (window.offset + tap.x)), "r"(window.outside & tap.y));
  return four;
}

// In memory a pixel's channels are consecutive, but the MMA needs a channel's pixels to be.
__device__ SplitPair transposed(SplitPair pair) {
  UNROLLED(part, COMPONENTS) asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair.components[part]));
  return pair;
}

MMA_KERNEL(WeightGradient, job) {
  __shared__ PanelB stages[2][TILE_N / 8];
  __shared__ PixelWindow windows[2 * BLOCK_THREADS];
  const ConvGeometry& geometry = job.im2col.geometry;
  const int pixels = geometry.images * geometry.down.points * geometry.across.points;
  const KRange k_tiles((pixels + TILE_K - 1) / TILE_K, job.k_tiles_per_split);
  const int tiles_across = (job.outputs + TILE_N - 1) / TILE_N, first_column = blockIdx.x % tiles_across * TILE_N;
  const int warp_row = blockIdx.x / tiles_across * TILE_M + first_row() / 16 * 16, eighth = first_row() % 8;
  const int2 tap = reinterpret_cast<const int2*>(job.taps)[min(warp_row, job.rows) / 4 + quad_lane()];

  // Each thread works out one pixel's window, so the block fills half of the ring `windows` for several k-tiles at once.
  auto slot = [&](int k_tile) { return unsigned(k_tile - k_tiles.first) * TILE_K % (2 * BLOCK_THREADS); };
  auto prepare_windows = [&](int k_tile) {
    int unused;
    if (slot(k_tile) % BLOCK_THREADS == 0) windows[slot(k_tile) + threadIdx.x] = window_of(job.im2col, k_tile * TILE_K + threadIdx.x, false, job.depth, unused);
  };
  float4 values[4];
  float gradients[CELLS_PER_THREAD][8];
  auto fetch = [&](int k_tile) {
    UNROLLED(quarter, 4) values[quarter] = read(geometry.x, windows[slot(k_tile) + 8 * quarter + eighth], tap);
    UNROLLED(each, CELLS_PER_THREAD) {
      // Columns past the last repeat it, and their results are never stored.
      const int cell = each * BLOCK_THREADS + threadIdx.x, pixel = k_tile * TILE_K + cell / TILE_N % 4 * 8;
      const float* first = job.dy + (pixel * job.dy_step + blockIdx.y * job.outputs + min(first_column + cell % TILE_N, job.outputs - 1));
      if ((k_tile + 1) * TILE_K <= pixels) UNROLLED(i, 8) gradients[each][i] = *first, first += job.dy_step;
      else UNROLLED(i, 8) gradients[each][i] = pixel + i < pixels ? first[i * job.dy_step] : 0;
    }
  };

  prepare_windows(k_tiles.first);
  __syncthreads();
  wait_for_previous_kernel();
  fetch(k_tiles.first);
  Accumulators acc = {};
  float bias_sums[CELLS_PER_THREAD] = {};
  for (int k_tile = k_tiles.first; k_tile < k_tiles.end; ++k_tile) {
    FragmentA fragment;
    UNROLLED(quarter, 4) {
      const float4 four = values[quarter];
      fragment[quarter][0] = transposed(SplitPair(four.x, four.y)), fragment[quarter][1] = transposed(SplitPair(four.z, four.w));
    }
    UNROLLED(each, CELLS_PER_THREAD) {
      const int cell = each * BLOCK_THREADS + threadIdx.x, column = cell % TILE_N;
      if (cell < 4 * TILE_N) stages[k_tile % 2][column / 8].set(cell / TILE_N, column % 8, gradients[each]);
      UNROLLED(i, 8) bias_sums[each] += gradients[each][i];
    }
    prepare_windows(k_tile + 1);
    sync_operands();
    if (k_tile + 1 < k_tiles.end) fetch(k_tile + 1);
    start_mma(acc, fragment, stages[k_tile % 2]);
    acc.wait_all();
  }
  store_partials(job, acc, blockIdx.x / tiles_across * TILE_M, first_column);
  if (job.bias_sums && blockIdx.x < tiles_across) UNROLLED(each, CELLS_PER_THREAD) {
    const int cell = each * BLOCK_THREADS + threadIdx.x, column = first_column + cell % TILE_N;
    if (cell < 4 * TILE_N && column < job.outputs) bias_sum(job, 4 * blockIdx.z + cell / TILE_N, column) = bias_sums[each];
  }
}
