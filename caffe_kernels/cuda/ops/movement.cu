// Kernels that copy, transpose and add.

__device__ inline void copy_rows(const Copy& job, int channel) {
  EACH_ROW(job) store(job.y + (size_t)row * job.y_step + channel, load(job.x + (size_t)row * job.x_step + channel));
}

KERNEL copy(const Copy job) {
  await_previous();
  copy_rows(job, first_channel());
}

KERNEL add(const Sum job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    store(job.y + at, load(job.a + at) + load(job.b + at) + load_or_zero(job.c, at) + load_or_zero(job.d, at));
  }
}

KERNEL widen(const Widen job) {
  await_previous();
  const unsigned quads = (job.depth + 3) / 4, count = job.pixels * quads;
  struct alignas(4 * sizeof(Value)) Quad { Value values[4]; } quads_read[4];
  UNROLLED(turn, 4) {
    const unsigned quad = min((blockIdx.x * 4 + turn) * THREADS + threadIdx.x, count - 1), first = quad % quads * 4;
    UNROLLED(i, 4) quads_read[turn].values[i] = first + i < job.depth ? job.x[quad / quads * job.x_step + first + i] : 0;
  }
  UNROLLED(turn, 4) {
    const unsigned quad = (blockIdx.x * 4 + turn) * THREADS + threadIdx.x;
    if (quad < count) reinterpret_cast<Quad*>(job.y)[quad] = quads_read[turn];
  }
}

// Through a square tile in shared memory, unless one side is short, as an image's channels are.
KERNEL transpose(const Transpose job) {
  await_previous();
  __shared__ float tile[32][33];
  const unsigned rows = job.rows, columns = job.columns;
  if (rows <= 4) {
    for (unsigned pixel = blockIdx.x * THREADS + threadIdx.x; pixel < job.images * columns; pixel += gridDim.x * THREADS) {
      float values[4];
      UNROLLED(row, 4) if (row < rows) values[row] = get(job.x + (pixel / columns * rows + row) * columns + pixel % columns);
      UNROLLED(row, 4) if (row < rows) set(job.y + pixel * rows + row, values[row]);
    }
    return;
  }
  const unsigned down = (rows + 31) / 32, across = (columns + 31) / 32, lane = threadIdx.x % 32;
  if (columns < 16) {
    for (unsigned row = blockIdx.x * THREADS + threadIdx.x; row < job.images * rows; row += gridDim.x * THREADS)
      for (unsigned column = 0; column < columns; ++column)
        set(job.y + (row / rows * columns + column) * rows + row % rows, get(job.x + row * columns + column));
    return;
  }
  for (unsigned piece = blockIdx.x; piece < job.images * down * across; piece += gridDim.x) {
    const unsigned image = piece / (down * across) * rows * columns, top = piece / across % down * 32, left = piece % across * 32;
    UNROLLED(turn, 4) {
      const unsigned i = 8 * turn + threadIdx.x / 32;
      if (top + i < rows && left + lane < columns) tile[i][lane] = get(job.x + image + (top + i) * columns + left + lane);
    }
    __syncthreads();
    UNROLLED(turn, 4) {
      const unsigned i = 8 * turn + threadIdx.x / 32;
      if (left + i < columns && top + lane < rows) set(job.y + image + (left + i) * rows + top + lane, tile[lane][i]);
    }
    __syncthreads();
  }
}

KERNEL add_partials(const AddPartials job) {
  await_previous();
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  if (at < job.size) {
    const float* first = job.partials + (size_t)(at / job.filter_size) * job.filter_step + job.places[at % job.filter_size];
#pragma unroll 8
    for (size_t part = threadIdx.y; part < job.parts; part += blockDim.y) sum += first[part * job.part_step];
  }
  sum = sum_down(sum);
  if (threadIdx.y == 0 && at < job.size) job.gradient[at] += sum;
}
