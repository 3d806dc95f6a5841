// Convolution, and its gradient by the data, on tensor cores. Rows are points, and columns are outputs.

constexpr int STAGES = 3;
constexpr int CELLS = COLUMNS / 8 * sizeof(Panel) / 16;  // of one step

__device__ void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

// Calls visit(distance from the first, whether they exist, both rows' sums) for each WIDTH outputs of this thread.
template <class Visit>
__device__ void each_vector(const Convolve& job, int first_column, Tile& tile, Visit visit) {
  const int own = first_column + 4 * seat(), left = job.outputs - own;
  UNROLLED(sixteen, COLUMNS / 16) UNROLLED(piece, 4 / WIDTH) {
    Vector sums[2];
    UNROLLED(row, 2) EACH_LANE sums[row][lane] = tile.sums[2 * sixteen + (piece + lane) / 2][row][(piece + lane) % 2];
    visit(16 * sixteen + piece, 16 * sixteen + piece < left, sums);
    UNROLLED(row, 2) EACH_LANE tile.sums[2 * sixteen + (piece + lane) / 2][row][(piece + lane) % 2] = sums[row][lane];
  }
}

// All loads come before the first store, which would hold them up.
__device__ void finish_tile(const Convolve& job, int first_column, const int (&targets)[2], Tile& tile) {
  const Epilogue& epilogue = job.epilogue;
  const int channel = blockIdx.y * job.outputs + first_column + 4 * seat();
  const int own[2] = {max(targets[0], 0) + channel, max(targets[1], 0) + channel};
  auto get = [](const float* first, int at, bool exists) { return exists ? load(first + at) : Vector(0); };
  if (HALF || epilogue.shift) each_vector(job, first_column, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    const Vector restorer = HALF ? get(job.restorers + channel, at, exists) : 1;
    const Vector shift = get(epilogue.shift + channel, at, exists && epilogue.shift);
    UNROLLED(row, 2) sums[row] = multiply_add(sums[row], restorer, shift);
  });
  if (epilogue.addend) each_vector(job, first_column, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) sums[row] = sums[row] + get(epilogue.addend + own[row], at, exists);
  });
  if (epilogue.mask) each_vector(job, first_column, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) sums[row] = masked(sums[row], get(epilogue.mask + own[row], at, exists));
  });
  if (epilogue.slope == 0 && !epilogue.slopes && isinf(epilogue.ceiling)) {
    UNROLLED(panel, COLUMNS / 8) UNROLLED(row, 2) UNROLLED(i, 2) asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(tile.sums[panel][row][i]));
  } else if (epilogue.slope != 1) {
    each_vector(job, first_column, tile, [&](int at, bool exists, Vector (&sums)[2]) {
      const Vector slopes = epilogue.slopes ? get(epilogue.slopes + channel, at, exists) : epilogue.slope;
      UNROLLED(row, 2) sums[row] = activated(sums[row], slopes, epilogue.ceiling);
    });
  }
  each_vector(job, first_column, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) if (exists && targets[row] >= 0) store(job.y + own[row] + at, sums[row]);
  });
}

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

// Of the blocks that share a tile, the last to finish adds up all their sums, always in the same order.
__device__ bool collect_parts(const Convolve& job, Tile& tile) {
  const unsigned index = blockIdx.y * gridDim.x + blockIdx.x;
  constexpr int PART = COLUMNS / 8 * BLOCK;
  float4* parts = reinterpret_cast<float4*>(job.partials) + (size_t)index * gridDim.z * PART + threadIdx.x;
  UNROLLED(panel, COLUMNS / 8) {
    auto& sums = tile.sums[panel];
    __stcg(parts + blockIdx.z * PART + panel * BLOCK, float4{sums[0][0], sums[0][1], sums[1][0], sums[1][1]});
  }
  __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(job.arrivals + index, gridDim.z - 1) == gridDim.z - 1)) return false;
  __threadfence();
  tile = {};
#pragma unroll(COLUMNS > 64 ? 1 : 128 / COLUMNS)
  for (int part = 0; part < gridDim.z; ++part) UNROLLED(panel, COLUMNS / 8) {
    const float4 term = __ldcg(parts + part * PART + panel * BLOCK);
    auto& sums = tile.sums[panel];
    sums[0][0] += term.x, sums[0][1] += term.y, sums[1][0] += term.z, sums[1][1] += term.w;
  }
  return true;
}

// Sends for what the block will wait for otherwise: a small product's filters, and what a short one's epilogue reads.
__device__ void warm_cache(const Convolve& job, const Panel* filters, int panels, Steps steps, int first_column, const int (&targets)[2]) {
  constexpr int LINES = CELLS / 8;
  if (gridDim.x * gridDim.z <= 1024 && blockIdx.x * COLUMNS < job.outputs)
    for (int line = threadIdx.x; line < (steps.end - steps.first) * LINES; line += BLOCK)
      prefetch(filters[(size_t)(steps.first + line / LINES) * panels].cells[0][0] + line % LINES * 8);
  if (job.steps > 16 || 32 * seat() >= min(COLUMNS, job.outputs - first_column)) return;
  UNROLLED(row, 2) {
    const int at = max(targets[row], 0) + blockIdx.y * job.outputs + first_column + 32 * seat();
    if (job.epilogue.addend) prefetch(job.epilogue.addend + at);
    if (job.epilogue.mask) prefetch(job.epilogue.mask + at);
  }
}

TENSOR_KERNEL convolve(const Convolve job) {
  __shared__ Panel stages[STAGES][COLUMNS / 8];
  const Steps steps(job.steps, job.share);
  const unsigned down = blockIdx.x / job.tiles_across;
  const int first_column = (blockIdx.x - down * ((job.outputs + COLUMNS - 1) / COLUMNS)) * COLUMNS;
  Point points[2];
  int targets[2];
  UNROLLED(row, 2) points[row] = locate(job.walk, down * ROWS + first_row() + 8 * row, job.depth, targets[row]);

  // Columns past the filters' end get whatever follows, and their sums are dropped.
  const int panels = (job.outputs + 15) / 16 * 2;
  const Panel* filters = reinterpret_cast<const Panel*>(job.panels) + (size_t)blockIdx.y * job.steps * panels + first_column / 8;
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
  auto fetch_values = [&] { UNROLLED(half, 2) UNROLLED(row, 2) values[half][row] = points[row].read(job.walk.sweep.x, taps[half]); };

  fetch_taps(steps.first);
  warm_cache(job, filters, panels, steps, first_column, targets);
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
    share_panels();
    fetch_filters(step + STAGES - 1, stage ? stage - 1 : STAGES - 1);
    tile.add(left, stages[stage]);
  }
  if (HALF) UNROLLED(panel, COLUMNS / 8) UNROLLED(row, 2) UNROLLED(i, 2) tile.sums[panel][row][i] *= inverse(boosts[row]);
  if (gridDim.z == 1 || collect_parts(job, tile)) finish_tile(job, first_column, targets, tile);
}
