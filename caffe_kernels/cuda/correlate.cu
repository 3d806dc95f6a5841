// Convolution's gradient by the filters, on tensor cores. The sum runs over the points, and columns are outputs.
// A thread's two rows are two neighbouring channels of one tap.

constexpr int CELLS_EACH = (4 * COLUMNS + BLOCK - 1) / BLOCK;

TENSOR_KERNEL correlate(const Correlate job) {
  __shared__ Panel stages[2][COLUMNS / 8];
  __shared__ Point points[2][STEP];
  const Sweep& sweep = job.sweep;
  const int count = sweep.images * sweep.down.points * sweep.across.points;
  const Steps steps((count + STEP - 1ll) / STEP);
  const int across = (job.outputs + COLUMNS - 1) / COLUMNS, first_column = blockIdx.x % across * COLUMNS;
  const int row = blockIdx.x / across * ROWS + first_row() / 16 * 16 + first_row() % 8 * 2;
  const int2 tap = reinterpret_cast<const int2*>(job.taps)[min(row, job.terms) / 4];
  const float *x = sweep.x + blockIdx.y * job.depth + row % 4, *dy = job.dy + blockIdx.y * job.outputs;

  float2 values[4][2];
  float gradients[CELLS_EACH][8];
  auto locate = [&](int step) {
    if (threadIdx.x < STEP) points[step % 2][threadIdx.x] = Point(sweep, step * STEP + threadIdx.x);
  };
  auto fetch = [&](int step) {
    UNROLLED(quarter, 4) UNROLLED(i, 2) {
      const Point point = points[step % 2][8 * quarter + 2 * seat() + i];
      values[quarter][i] = point.read<float2>(sweep, x, tap);
    }
    UNROLLED(each, CELLS_EACH) {
      // Past the last column or point any finite number will do: such sums are dropped, and such values are zero.
      const int cell = each * BLOCK + threadIdx.x, column = min(first_column + cell % COLUMNS, job.outputs - 1);
      UNROLLED(i, 8) gradients[each][i] = dy[min(step * STEP + cell / COLUMNS % 4 * 8 + i, count - 1) * job.dy_step + column];
    }
  };

  locate(steps.first);
  __syncthreads();
  await_previous();
  fetch(steps.first);
  Tile tile = {};
  for (int step = steps.first; step < steps.end; ++step) {
    locate(step + 1);
    Left left;
    UNROLLED(quarter, 4) {
      const float2 first = values[quarter][0], second = values[quarter][1];
      left[quarter][0] = Pair(first.x, second.x), left[quarter][1] = Pair(first.y, second.y);
    }
    UNROLLED(each, CELLS_EACH) {
      const int cell = each * BLOCK + threadIdx.x, column = cell % COLUMNS;
      if (cell < 4 * COLUMNS) stages[step % 2][column / 8].set(cell / COLUMNS, column % 8, gradients[each]);
    }
    share_panels();
    if (step + 1 < steps.end) fetch(step + 1);
    tile.add(left, stages[step % 2]);
  }

  float* partial = job.partials + ((size_t)blockIdx.z * gridDim.y + blockIdx.y) * job.outputs * job.terms + row;
  UNROLLED(panel, COLUMNS / 8) UNROLLED(i, 2) {
    const int column = first_column + 8 * panel + 2 * seat() + i;
    if (row < job.terms && column < job.outputs)
      *reinterpret_cast<float2*>(partial + (size_t)column * job.terms) = {tile.sums[panel][0][i], tile.sums[panel][1][i]};
  }
}
