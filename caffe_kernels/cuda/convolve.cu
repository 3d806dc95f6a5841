// Convolution, and its gradient by the data, on tensor cores. Rows are points, and columns are outputs.

constexpr int STAGES = 3;
constexpr int CELLS = COLUMNS / 8 * sizeof(Panel) / 16;  // of one step

// Calls visit(row, channel, sums) for each WIDTH neighbouring outputs of this thread that exist.
template <class Visit>
__device__ void each_vector(const Convolve& job, const Point (&points)[2], int first_column, Tile& tile, Visit visit) {
  UNROLLED(sixteen, COLUMNS / 16) UNROLLED(row, 2) UNROLLED(piece, 4 / WIDTH) {
    const int column = first_column + 16 * sixteen + 4 * seat() + piece * WIDTH;
    if (column >= job.outputs || points[row].h == NOWHERE) continue;
    Vector sums;
    EACH_LANE sums[lane] = tile.sums[2 * sixteen + (piece + lane) / 2][row][(piece + lane) % 2];
    visit(points[row].target, blockIdx.y * job.outputs + column, sums);
    EACH_LANE tile.sums[2 * sixteen + (piece + lane) / 2][row][(piece + lane) % 2] = sums[lane];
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
      asm volatile("prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<const char*>(start) + line % (cells / 8) * 128));
    }
  fetch_taps(steps.first);
  await_previous();
  UNROLLED(stage, STAGES - 1) fetch_filters(steps.first + stage, stage);
  fetch_values();
  fetch_taps(steps.first + 1);

  Tile tile = {};
  if (blockIdx.z == 0 && epilogue.addend)
    each_vector(job, points, first_column, tile, [&](int target, int channel, Vector& sums) { sums = load(epilogue.addend + target + channel); });
  for (int step = steps.first, stage = 0; step < steps.end; ++step, stage = stage == STAGES - 1 ? 0 : stage + 1) {
    Left left;
    UNROLLED(half, 2) UNROLLED(row, 2) {
      const float4 quad = values[half][row];
      left[2 * half][row] = Pair(quad.x, quad.y), left[2 * half + 1][row] = Pair(quad.z, quad.w);
    }
    if (step + 1 < steps.end) fetch_values(), fetch_taps(step + 2);
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    share_panels();
    fetch_filters(step + STAGES - 1, stage ? stage - 1 : STAGES - 1);
    tile.add(left, stages[stage]);
  }
  if (gridDim.z > 1 && !collect_parts(job, tile)) return;

  // All loads come before the first store, which would hold them up.
  if (epilogue.shift)
    each_vector(job, points, first_column, tile, [&](int, int channel, Vector& sums) { sums = sums + load(epilogue.shift + channel); });
  if (epilogue.slope != 1)
    each_vector(job, points, first_column, tile, [&](int, int channel, Vector& sums) {
      sums = activated(sums, load_or(epilogue.slopes, channel, epilogue.slope), epilogue.ceiling);
    });
  each_vector(job, points, first_column, tile, [&](int target, int channel, Vector& sums) { store(job.y + target + channel, sums); });
}
