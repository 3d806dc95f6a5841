// Convolution of bfloat16 values, and its gradient by the data.
#include "lines.cuh"
#include "epilogue.cuh"

TENSOR_KERNEL convolve(const Convolve job) {
  const Steps steps(job.steps, job.share);
  Corner corner(job);

  // Each thread locates one of its warp's points, and hears of those that it gathers and of those that it sums.
  int target;
  const Point located = locate(job.walk, corner.row + threadIdx.x / 32 * 16 + threadIdx.x % 16, job.depth, target);
  Point points[LINES_EACH];
  UNROLLED(i, LINES_EACH) points[i] = {__shfl_sync(~0u, located.offset, own_line(i) % 16), __shfl_sync(~0u, located.outside, own_line(i) % 16)};
  UNROLLED(row, 2) corner.targets[row] = __shfl_sync(~0u, target, first_row() % 16 + 8 * row);

  // Columns past the filters' end get whatever follows, and their sums are dropped.
  const int step_size = (job.outputs + SPAN - 1) / SPAN * SPAN * STEP;
  const Value* filters = reinterpret_cast<const Value*>(job.filters) + (size_t)blockIdx.y * job.steps * step_size + corner.column * STEP;
  auto tap_of = [&](int step) { return __ldg(reinterpret_cast<const int2*>(job.taps) + (min(step, job.steps) * PIECES + own_piece())); };
  auto fetch = [&](int step, unsigned stage, int2 tap) {
    UNROLLED(i, LINES_EACH) gather(stage, i, job.walk.sweep.x, points[i], tap);
    const unsigned cell = stage + spot(ROWS + threadIdx.x / 8, threadIdx.x % 8 * 16);
    const Value* source = filters + (size_t)step * step_size + 8 * threadIdx.x;
    UNROLLED(i, 8 * COLUMNS / BLOCK) copy_or_zero<16>(cell + 16 * BLOCK * i, source + 8 * BLOCK * i, true);
  };

  int2 taps[AHEAD + 1];
  UNROLLED(i, AHEAD + 1) taps[i] = tap_of(steps.first + i);
  prefetch_filters<COLUMNS * LINE>(job, steps, filters, 2 * step_size);
  prefetch_tile(job, corner, job.epilogue.mask);
  await_previous();
  UNROLLED(i, AHEAD) {
    if (steps.first + i < steps.end) fetch(steps.first + i, stage_address(i), taps[i]);
    end_fetch();
  }

  // The epilogue's terms come first, since the block must wait for memory now anyway.
  Tile tile = {};
  if (blockIdx.z == 0) add_addend(job, corner, tile), add_shift(job, corner, tile);
  auto fetch_next = [&](int step, unsigned stage) { fetch(step, stage, taps[AHEAD]), taps[AHEAD] = tap_of(step + 1); };
  each_step(tile, steps, fetch_next, [&](int, unsigned stage) { start_product<false>(tile, stage); });
  if (gridDim.z == 1 || collect_parts(job, corner, tile)) activate_and_store(job, corner, tile);
}
