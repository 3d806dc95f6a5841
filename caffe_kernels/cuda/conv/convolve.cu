// Convolution, and its gradient by the data. Rows are points, and columns are outputs.
#include "tiles.cuh"
#include "stages.cuh"
#include "lines.cuh"
#include "panels.cuh"
#include "epilogue.cuh"

constexpr int COLUMN_CELLS = TERMS * STEP / 8, CELLS = COLUMNS * COLUMN_CELLS;  // of 16 bytes, in one step's filters

// A row's boost falls, and its sums with it, when a value comes that would overflow. That is rare after the first step.
__device__ void fit_rows(const float4 (&values)[2][2], float (&boosts)[2], Tile& tile) {
  auto size = [](float4 quad) { return fabsf(quad.x) + fabsf(quad.y) + fabsf(quad.z) + fabsf(quad.w); };
  float largest[2];  // A sum is near enough, and quicker than a maximum.
  UNROLLED(row, 2) largest[row] = size(values[0][row]) + size(values[1][row]);
  if (!__any_sync(~0u, fmaxf(largest[0] * boosts[0], largest[1] * boosts[1]) > 0x1p15f)) return;
  UNROLLED(row, 2) {
    UNROLLED(bit, 2) largest[row] = fmaxf(largest[row], __shfl_xor_sync(~0u, largest[row], 1 << bit));
    const float boost = fminf(boosts[row], boost_for(largest[row])), change = boost * inverse(boosts[row]);
    UNROLLED(panel, COLUMNS / 8) UNROLLED(i, 2) tile.sums[panel][row][i] *= change;
    boosts[row] = boost;
  }
}

// A stage's product, if its values are float32.
__device__ void round_and_start_product(Tile& tile, unsigned stage, float (&boosts)[2], bool scales_terms, const float* term_scales) {
  float4 values[2][2];
  UNROLLED(half, 2) UNROLLED(row, 2) values[half][row] = *in_shared<float4>(stage + spot(first_row() + 8 * row, 64 * half + 16 * seat()));
  if (scales_terms) UNROLLED(half, 2) {
    const float4 scales = reinterpret_cast<const float4*>(term_scales)[4 * half + seat()];
    for (float4& quad : values[half]) quad = {quad.x * scales.x, quad.y * scales.y, quad.z * scales.z, quad.w * scales.w};
  }
  if (HALF) fit_rows(values, boosts, tile);
  Left left;
  UNROLLED(half, 2) UNROLLED(row, 2) {
    const float4 quad = values[half][row];
    const float by = HALF ? boosts[row] : 1;
    left[2 * half][row] = Pair(quad.x * by, quad.y * by), left[2 * half + 1][row] = Pair(quad.z * by, quad.w * by);
  }
  start_product(tile, left, in_shared<Panel>(stage + ROWS * LINE));
}

TENSOR_KERNEL convolve(const Convolve job) {
  const Steps steps(job.steps, job.share);
  Corner corner(job);

  // Each thread gives_indices one of its warp's points, and hears of those that it gathers and of those that it sums.
  int target;
  const Point located = locate(job.walk, corner.row + threadIdx.x / 32 * 16 + threadIdx.x % 16, job.walk.pools, job.depth, target);
  Point points[LINES_EACH];
  UNROLLED(i, LINES_EACH) points[i] = {__shfl_sync(~0u, located.offset, own_line(i) % 16), __shfl_sync(~0u, located.outside, own_line(i) % 16)};
  UNROLLED(row, 2) corner.targets[row] = __shfl_sync(~0u, target, first_row() % 16 + 8 * row);

  // Columns past the filters' end get whatever follows, and their sums are dropped.
  const int step_cells = (job.outputs + SPAN - 1) / SPAN * SPAN * COLUMN_CELLS;
  const uint4* filters = reinterpret_cast<const uint4*>(job.filters) + (size_t)blockIdx.y * job.steps * step_cells + corner.column * COLUMN_CELLS;
  auto tap_of = [&](int step) { return __ldg(reinterpret_cast<const int2*>(job.taps) + (min(step, job.steps) * PIECES + own_piece())); };
  auto fetch = [&](int step, unsigned stage, int2 tap) {
    UNROLLED(i, LINES_EACH) gather(stage, i, job.walk.geometry.x, points[i], tap);
    const unsigned cell = stage + ROWS * LINE + (NARROW ? spot(threadIdx.x / 8, threadIdx.x % 8 * 16) : 16 * threadIdx.x);
    const uint4* source = filters + (size_t)step * step_cells + threadIdx.x;
    UNROLLED(i, (CELLS + BLOCK - 1) / BLOCK) {
      if ((i + 1) * BLOCK <= CELLS || i * BLOCK + threadIdx.x < CELLS) copy_or_zero<16>(cell + 16 * BLOCK * i, source + BLOCK * i, true);
    }
  };

  int2 taps[AHEAD + 1];
  UNROLLED(i, AHEAD + 1) taps[i] = tap_of(steps.first + i);
  prefetch_filters<16 * CELLS>(job, steps, filters, 16 * step_cells);
  prefetch_tile(job, corner, job.epilogue.mask);
  const bool adds_last = job.epilogue.adds_last;
  if (HALF || adds_last) prefetch_tile(job, corner, job.epilogue.addend);
  await_previous();
  const bool scales_terms = HALF && job.term_scales.in_use[blockIdx.y];
  UNROLLED(i, AHEAD) {
    if (steps.first + i < steps.end) fetch(steps.first + i, stage_address(i), taps[i]);
    end_fetch();
  }

  // Sums without a boost start from the epilogue's terms, since the block must wait for memory now anyway.
  Tile tile = {};
  if (!HALF && blockIdx.z == 0) {
    if (!adds_last) add_addend(job, corner, tile);
    restore_and_shift(job, corner, tile);
  }
  float boosts[2] = {LARGEST_BOOST, LARGEST_BOOST};
  auto fetch_next = [&](int step, unsigned stage) { fetch(step, stage, taps[AHEAD]), taps[AHEAD] = tap_of(step + 1); };
  each_step(tile, steps, fetch_next, [&](int step, unsigned stage) {
    const float* term_scales = job.term_scales.values + (blockIdx.y * job.steps + step) * STEP;
    NARROW ? start_product<false>(tile, stage) : round_and_start_product(tile, stage, boosts, scales_terms, term_scales);
  });
  if (HALF) UNROLLED(panel, COLUMNS / 8) UNROLLED(row, 2) UNROLLED(i, 2) tile.sums[panel][row][i] *= inverse(boosts[row] * HEADROOM);
  if (gridDim.z > 1 && !collect_parts(job, corner, tile)) return;
  if (HALF) restore_and_shift(job, corner, tile);
  if (HALF && !adds_last) add_addend(job, corner, tile);
  activate(job, corner, tile);
  if (adds_last) add_addend(job, corner, tile);
  if (job.walk.pools) keep_largest(corner, tile);
  store_tile(job, corner, tile);  // All loads come before the first store, which would hold them up.
}
