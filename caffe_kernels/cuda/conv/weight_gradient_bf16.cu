// Convolution's weight gradient from bf16 values, as an implicit GEMM whose K runs over the output pixels. Operand A is the
// transposed im2col matrix, with a row for each weight of a filter. Operand B is dy, with a column for each filter.
#include "mma.cuh"
#include "pipeline.cuh"
#include "mma_bf16.cuh"

constexpr int BANDS = (TILE_N + 63) / 64;  // A line holds 64 columns, so a stage holds dy in bands of 64.
constexpr int DY_CHUNKS = 64 / WIDTH, DY_LINES = BLOCK_THREADS / DY_CHUNKS;  // copies in a line; lines that the block copies at once

MMA_KERNEL(WeightGradientBf16, job) {
  __shared__ PixelWindow windows[2 * BLOCK_THREADS];
  const ConvGeometry& geometry = job.im2col.geometry;
  const int pixels = geometry.images * geometry.down.points * geometry.across.points;
  const KRange k_tiles((pixels + TILE_K - 1) / TILE_K, job.k_tiles_per_split);
  const int tiles_across = (job.outputs + TILE_N - 1) / TILE_N;
  const int tiles_down = gridDim.x / tiles_across, block_row = blockIdx.x / tiles_across * TILE_M, first_column = blockIdx.x % tiles_across * TILE_N;
  const int2 tap = reinterpret_cast<const int2*>(job.taps)[min(block_row + threadIdx.x / 128 * 64, job.rows) / COPY_WIDTH + thread_chunk()];
  const int line = threadIdx.x / DY_CHUNKS, column = threadIdx.x % DY_CHUNKS * WIDTH;
  const int columns_left = min(TILE_N, job.outputs - first_column) - column;
  auto dy_offset = [&](int band, int i) { return swizzled(TILE_M + line, 2 * column) + (64 * band + i * DY_LINES) * LINE_BYTES; };

  // Each thread works out one pixel's window, so the block fills half of the ring `windows` for several k-tiles at once.
  auto slot = [&](int k_tile) { return unsigned(k_tile - k_tiles.first) * TILE_K % (2 * BLOCK_THREADS); };
  auto prepare_windows = [&](int k_tile) {
    int unused;
    windows[slot(k_tile) + threadIdx.x] = window_of(job.im2col, k_tile * TILE_K + threadIdx.x, false, job.depth, unused);
  };
  auto fetch = [&](int k_tile, unsigned stage) {
    UNROLLED(i, LINES_PER_THREAD) gather(stage, i, geometry.x, windows[slot(k_tile) + thread_line(i) % 64], tap);
    UNROLLED(i, TILE_K / DY_LINES) {
      const int pixel = k_tile * TILE_K + line + i * DY_LINES;
      const Value* dy = job.dy + (pixel * job.dy_step + blockIdx.y * job.outputs + first_column + column);
      UNROLLED(band, BANDS) copy_or_zero<2 * WIDTH>(stage + dy_offset(band, i), dy + 64 * band, pixel < pixels && 64 * band < columns_left);
    }
    if (slot(k_tile) % BLOCK_THREADS == 0) prepare_windows(k_tile + BLOCK_THREADS / TILE_K);
  };

  prepare_windows(k_tiles.first);
  wait_for_previous_kernel();
#pragma unroll 1
  for (int i = 0; i < PREFETCH; ++i) {
    __syncthreads();
    if (k_tiles.first + i < k_tiles.end) fetch(k_tiles.first + i, stage_address(i));
    commit_copies();
  }
  // The bias gradient is the sum of dy. The blocks that read the same columns divide its k-tiles among them, round robin.
  Accumulators acc = {};
  Vector bias_sums[BANDS] = {};
  int next_bias_tile = job.bias_sums ? k_tiles.first + blockIdx.x / tiles_across : -1;
  mainloop(acc, k_tiles, fetch, [&](int k_tile, unsigned stage) {
    start_mma<true>(acc, stage);
    if (k_tile != next_bias_tile) return;
    next_bias_tile += tiles_down;
    UNROLLED(i, TILE_K / DY_LINES) UNROLLED(band, BANDS) bias_sums[band] = bias_sums[band] + load(in_shared<Value>(stage + dy_offset(band, i)));
  });
  store_partials(job, acc, block_row, first_column);
  const int part = ((blockIdx.z * tiles_down + blockIdx.x / tiles_across) * BLOCK_THREADS + threadIdx.x) / 32;
  if (job.bias_sums) UNROLLED(band, BANDS) EACH_ELEMENT {
    float sum = bias_sums[band][e];
    for (int distance = DY_CHUNKS; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 < DY_CHUNKS && 64 * band + e < columns_left) bias_sum(job, part, first_column + 64 * band + column + e) = sum;
  }
}
