// Convolution, and its gradient by the data, on tensor cores. Rows are points, and columns are outputs.

constexpr int STAGES = 3;
constexpr int CELLS = COLUMNS / 8 * sizeof(Panel) / 16;  // of one step

__device__ void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

// Replaces each WIDTH neighbouring sums of this thread with change(row, channel, sums), if they are of any output.
template <class Change>
__device__ void each_vector(const Convolve& job, const Point (&points)[2], int first_column, Tile& tile, Change change) {
  UNROLLED(sixteen, COLUMNS / 16) UNROLLED(row, 2) UNROLLED(piece, 4 / WIDTH) {
    const int column = first_column + 16 * sixteen + 4 * seat() + piece * WIDTH;
    if (column >= job.outputs || points[row].h == NOWHERE) continue;
    Vector sums;
    EACH_LANE sums[lane] = tile.sums[2 * sixteen + (piece + lane) / 2][row][(piece + lane) % 2];
    sums = change(row, blockIdx.y * job.outputs + column, sums);
    EACH_LANE tile.sums[2 * sixteen + (piece + lane) / 2][row][(piece + lane) % 2] = sums[lane];
  }
}

// A row's boost falls, and its sums with it, when a value comes that would overflow. That is rare after the first step.
__device__ void fit_rows(const float4 (&values)[2][2], float (&boosts)[2], Tile& tile) {
  auto top = [](float4 quad) { return fmaxf(fmaxf(fabsf(quad.x), fabsf(quad.y)), fmaxf(fabsf(quad.z), fabsf(quad.w))); };
  float largest[2];
  UNROLLED(row, 2) largest[row] = fmaxf(top(values[0][row]), top(values[1][row]));
  if (!__any_sync(~0u, fmaxf(largest[0] * boosts[0], largest[1] * boosts[1]) > 0x1p15f)) return;
  UNROLLED(row, 2) {
    UNROLLED(bit, 2) largest[row] = fmaxf(largest[row], __shfl_xor_sync(~0u, largest[row], 1 << bit));
    const float boost = fminf(boosts[row], boost_for(largest[row])), change = boost / boosts[row];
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

TENSOR_KERNEL convolve(const Convolve job) {
  __shared__ Panel stages[STAGES][COLUMNS / 8];
  const Epilogue& epilogue = job.epilogue;
  const Steps steps(job.steps);
  const int across = (job.outputs + COLUMNS - 1) / COLUMNS, first_column = blockIdx.x % across * COLUMNS;
  const unsigned first_point = blockIdx.x / across * ROWS + first_row();
  const Point points[2] = {{job.sweep, first_point}, {job.sweep, first_point + 8}};
  const float* x = job.sweep.x + blockIdx.y * job.depth;

  // Columns past the filters' end hold anything, and their sums are dropped.
  const int panels = (job.outputs + 15) / 16 * 2, cells = min(CELLS, (panels - first_column / 8) * int(sizeof(Panel) / 16));
  const Panel* filters = reinterpret_cast<const Panel*>(job.panels) + (size_t)blockIdx.y * job.steps * panels + first_column / 8;
  auto fetch_filters = [&](int step, int stage) {
    const uint4* source = reinterpret_cast<const uint4*>(filters + (size_t)step * panels) + threadIdx.x;
    UNROLLED(i, (CELLS + BLOCK - 1) / BLOCK) {
      if (step < steps.end && i * BLOCK + threadIdx.x < cells)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(stages[stage]) + 16 * (i * BLOCK + threadIdx.x)),
                     "l"(source + i * BLOCK));
    }
    asm volatile("cp.async.commit_group;");
  };

  int2 taps[2];
  float4 values[2][2];
  auto fetch_taps = [&](int step) {
    UNROLLED(half, 2) taps[half] = reinterpret_cast<const int2*>(job.taps)[step * STEP / 4 + 4 * half + seat()];
  };
  auto fetch_values = [&] {
    UNROLLED(half, 2) UNROLLED(row, 2) values[half][row] = points[row].read<float4>(job.sweep, x, taps[half]);
  };

  // A small product would spend its time waiting for memory, so its filters set out for the cache early.
  if (blockIdx.x < across && job.sweep.images * job.sweep.down.points * job.sweep.across.points < 64 * ROWS)
    for (int line = threadIdx.x; line < (steps.end - steps.first) * cells / 8; line += BLOCK) {
      const Panel* start = filters + (size_t)(steps.first + line / (cells / 8)) * panels;
      prefetch(reinterpret_cast<const char*>(start) + line % (cells / 8) * 128);
    }
  fetch_taps(steps.first);
  await_previous();
  UNROLLED(stage, STAGES - 1) fetch_filters(steps.first + stage, stage);
  fetch_values();
  fetch_taps(steps.first + 1);
  // So do the arrays that the epilogue reads, unless the sum is long enough to push them out again.
  if (job.steps <= 16 && 32 * seat() < min(COLUMNS, job.outputs - first_column)) UNROLLED(row, 2) {
    const int at = points[row].target + blockIdx.y * job.outputs + first_column + 32 * seat();
    if (epilogue.addend && points[row].h != NOWHERE) prefetch(epilogue.addend + at);
    if (epilogue.mask && points[row].h != NOWHERE) prefetch(epilogue.mask + at);
  }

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
  auto update = [&](auto change) { each_vector(job, points, first_column, tile, change); };
  if (HALF) {
    const float restorers[2] = {1 / boosts[0], 1 / boosts[1]};
    update([&](int row, int channel, Vector sums) { return sums * load(job.restorers + channel) * restorers[row]; });
  }
  if (gridDim.z > 1 && !collect_parts(job, tile)) return;

  // All loads come before the first store, which would hold them up.
  auto own = [&](int row, int channel) { return points[row].target + channel; };
  if (epilogue.addend) update([&](int row, int channel, Vector sums) { return sums + load(epilogue.addend + own(row, channel)); });
  if (epilogue.mask) update([&](int row, int channel, Vector sums) { return masked(sums, load(epilogue.mask + own(row, channel))); });
  if (epilogue.shift) update([&](int, int channel, Vector sums) { return sums + load(epilogue.shift + channel); });
  if (epilogue.slope != 1)
    update([&](int, int channel, Vector sums) { return activated(sums, load_or(epilogue.slopes, channel, epilogue.slope), epilogue.ceiling); });
  update([&](int row, int channel, Vector sums) { return store(job.y + own(row, channel), sums), sums; });
}
