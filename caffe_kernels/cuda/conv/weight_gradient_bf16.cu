// Convolution's gradient by the filters, from bfloat16 values. The sum runs over the points, and columns are outputs.
#include "tiles.cuh"
#include "stages.cuh"
#include "lines.cuh"

constexpr int BANDS = (COLUMNS + 63) / 64;
constexpr int DY_PIECES = 64 / WIDTH, DY_LINES = BLOCK / DY_PIECES;  // in a line, and that the block copies at once

TENSOR_KERNEL correlate(const WeightGradient job) {
  __shared__ Point points[2 * BLOCK];
  const ConvGeometry& geometry = job.walk.geometry;
  const int count = geometry.images * geometry.down.points * geometry.across.points;
  const Steps steps((count + STEP - 1) / STEP, job.share);
  const int across = (job.outputs + COLUMNS - 1) / COLUMNS;
  const int down = gridDim.x / across, block_row = blockIdx.x / across * ROWS, first_column = blockIdx.x % across * COLUMNS;
  const int2 tap = reinterpret_cast<const int2*>(job.taps)[min(block_row + threadIdx.x / 128 * 64, job.terms) / READ + own_piece()];
  const int line = threadIdx.x / DY_PIECES, column = threadIdx.x % DY_PIECES * WIDTH;
  const int columns_left = min(COLUMNS, job.outputs - first_column) - column;
  auto dy_spot = [&](int band, int i) { return spot(ROWS + line, 2 * column) + (64 * band + i * DY_LINES) * LINE; };

  // Every thread gives_indices one point, which lasts for several steps.
  auto place = [&](int step) { return unsigned(step - steps.first) * STEP % (2 * BLOCK); };
  auto locate_from = [&](int step) {
    int unused;
    points[place(step) + threadIdx.x] = locate(job.walk, step * STEP + threadIdx.x, false, job.depth, unused);
  };
  auto fetch = [&](int step, unsigned stage) {
    UNROLLED(i, LINES_EACH) gather(stage, i, geometry.x, points[place(step) + own_line(i) % 64], tap);
    UNROLLED(i, STEP / DY_LINES) {
      const int point = step * STEP + line + i * DY_LINES;
      const Value* dy = job.dy + (point * job.dy_step + blockIdx.y * job.outputs + first_column + column);
      UNROLLED(band, BANDS) copy_or_zero<2 * WIDTH>(stage + dy_spot(band, i), dy + 64 * band, point < count && 64 * band < columns_left);
    }
    if (place(step) % BLOCK == 0) locate_from(step + BLOCK / STEP);
  };

  locate_from(steps.first);
  await_previous();
#pragma unroll 1
  for (int i = 0; i < AHEAD; ++i) {
    __syncthreads();
    if (steps.first + i < steps.end) fetch(steps.first + i, stage_address(i));
    end_fetch();
  }
  // The blocks of a column take turns at summing dy.
  Tile tile = {};
  Vector column_sums[BANDS] = {};
  int turn = job.column_sums ? steps.first + blockIdx.x / across : -1;
  each_step(tile, steps, fetch, [&](int step, unsigned stage) {
    start_product<true>(tile, stage);
    if (step != turn) return;
    turn += down;
    UNROLLED(i, STEP / DY_LINES) UNROLLED(band, BANDS) column_sums[band] = column_sums[band] + load(in_shared<Value>(stage + dy_spot(band, i)));
  });
  store_partials(job, tile, block_row, first_column);
  const int share = ((blockIdx.z * down + blockIdx.x / across) * BLOCK + threadIdx.x) / 32;
  if (job.column_sums) UNROLLED(band, BANDS) EACH_LANE {
    float sum = column_sums[band][lane];
    for (int distance = DY_PIECES; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (threadIdx.x % 32 < DY_PIECES && 64 * band + lane < columns_left) column_sum(job, share, first_column + 64 * band + column + lane) = sum;
  }
}
