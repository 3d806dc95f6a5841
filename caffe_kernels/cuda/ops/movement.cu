// Kernels that copy, transpose and add.

KERNEL(Copy, job) {
  const int channel = first_channel();
  EACH_ROW(job) store(job.y + (size_t)row * job.y_step + channel, load(job.x + (size_t)row * job.x_step + channel));
}

KERNEL(Sum, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    store(job.y + at, load(job.a + at) + load(job.b + at) + load_or_zero(job.c, at) + load_or_zero(job.d, at));
  }
}

// Transposes through 32x32 tiles in shared memory, unless one side is short, as with an RGB image's channels.
KERNEL(Transpose, job) {
  __shared__ float tile[32][33];
  const unsigned rows = job.rows, columns = job.columns;
  if (rows <= 4) {
    for (unsigned pixel = blockIdx.x * THREADS + threadIdx.x; pixel < job.images * columns; pixel += gridDim.x * THREADS) {
      float values[4];
      UNROLLED(row, 4) if (row < rows) values[row] = load_scalar(job.x + (pixel / columns * rows + row) * columns + pixel % columns);
      UNROLLED(row, 4) if (row < rows) store_scalar(job.y + pixel * rows + row, values[row]);
    }
    return;
  }
  const unsigned down = (rows + 31) / 32, across = (columns + 31) / 32, lane = threadIdx.x % 32;
  if (columns < 16) {
    for (unsigned row = blockIdx.x * THREADS + threadIdx.x; row < job.images * rows; row += gridDim.x * THREADS)
      for (unsigned column = 0; column < columns; ++column)
        store_scalar(job.y + (row / rows * columns + column) * rows + row % rows, load_scalar(job.x + row * columns + column));
    return;
  }
  for (unsigned index = blockIdx.x; index < job.images * down * across; index += gridDim.x) {
    const unsigned image = index / (down * across) * rows * columns, top = index / across % down * 32, left = index % across * 32;
    UNROLLED(j, 4) {
      const unsigned i = 8 * j + threadIdx.x / 32;
      if (top + i < rows && left + lane < columns) tile[i][lane] = load_scalar(job.x + image + (top + i) * columns + left + lane);
    }
    __syncthreads();
    UNROLLED(j, 4) {
      const unsigned i = 8 * j + threadIdx.x / 32;
      if (left + i < columns && top + lane < rows) store_scalar(job.y + image + (left + i) * rows + top + lane, tile[lane][i]);
    }
    __syncthreads();
  }
}
