// Convolution of float32 values, and its gradient by the data.
#include "panels.cuh"
#include "epilogue.cuh"

constexpr int CELLS = COLUMNS / 8 * sizeof(Panel) / 16;  // of one step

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

TENSOR_KERNEL convolve(const Convolve job) {
  __shared__ Panel stages[STAGES][COLUMNS / 8];
  const Steps steps(job.steps, job.share);
  Corner corner(job);
  Point points[2];
  UNROLLED(row, 2) points[row] = locate(job.walk, corner.row + first_row() + 8 * row, job.depth, corner.targets[row]);

  // Columns past the filters' end get whatever follows, and their sums are dropped.
  const int panels = (job.outputs + 15) / 16 * 2;
  const Panel* filters = reinterpret_cast<const Panel*>(job.filters) + (size_t)blockIdx.y * job.steps * panels + corner.column / 8;
  const uint4* next_cell = reinterpret_cast<const uint4*>(filters + (size_t)steps.first * panels) + threadIdx.x;
  auto fetch_filters = [&](int step, int stage) {
    const unsigned target = shared_address(stages) + 16 * (stage * CELLS + threadIdx.x);
    if (step < steps.end) UNROLLED(i, (CELLS + BLOCK - 1) / BLOCK) {
      if ((i + 1) * BLOCK <= CELLS || i * BLOCK + threadIdx.x < CELLS)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target + 16 * i * BLOCK), "l"(next_cell + i * BLOCK));
    }
    asm volatile("cp.async.commit_group;");
    next_cell += panels * (sizeof(Panel) / 16);
  };

  int2 taps[2];
  float4 values[2][2];
  auto fetch_taps = [&](int step) {
    UNROLLED(half, 2) taps[half] = (reinterpret_cast<const int2*>(job.taps) + (step * (STEP / 4) + seat()))[4 * half];
  };
  auto fetch_values = [&] { UNROLLED(half, 2) UNROLLED(row, 2) values[half][row] = read(job.walk.sweep.x, points[row], taps[half]); };

  fetch_taps(steps.first);
  prefetch_filters<16 * CELLS>(job, steps, filters, panels * sizeof(Panel));
  prefetch_tile(job, corner, job.epilogue.addend), prefetch_tile(job, corner, job.epilogue.mask);
  await_previous();
  fetch_values();
  UNROLLED(stage, STAGES - 1) fetch_filters(steps.first + stage, stage);
  fetch_taps(steps.first + 1);

  Tile tile = {};
  float boosts[2] = {LARGEST_BOOST, LARGEST_BOOST};
  for (int step = steps.first, stage = 0; step < steps.end; ++step, stage = stage == STAGES - 1 ? 0 : stage + 1) {
    if (HALF) fit_rows(values, boosts, tile);
    Left left;
    UNROLLED(half, 2) UNROLLED(row, 2) {
      const float4 quad = values[half][row];
      const float by = HALF ? boosts[row] : 1;
      left[2 * half][row] = Pair(quad.x * by, quad.y * by), left[2 * half + 1][row] = Pair(quad.z * by, quad.w * by);
    }
    if (step + 1 < steps.end) fetch_values(), fetch_taps(step + 2);
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    share_factors();
    fetch_filters(step + STAGES - 1, stage ? stage - 1 : STAGES - 1);
    add_product(tile, left, stages[stage]);
  }
  if (HALF) UNROLLED(panel, COLUMNS / 8) UNROLLED(row, 2) UNROLLED(i, 2) tile.sums[panel][row][i] *= inverse(boosts[row]);
  if (gridDim.z > 1 && !collect_parts(job, corner, tile)) return;
  if (HALF) each_vector(job, corner, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    const Vector restorer = load_if(exists, job.restorers + corner.channel(job) + at);
    const Vector shift = load_if(exists && job.epilogue.shift, job.epilogue.shift + corner.channel(job) + at);
    UNROLLED(row, 2) sums[row] = multiply_add(sums[row], restorer, shift);
  });
  else add_shift(job, corner, tile);
  add_addend(job, corner, tile);
  activate_and_store(job, corner, tile);
}
