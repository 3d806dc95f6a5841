// Kernels that copy, transpose and add.

KERNEL copy(const Copy job) {
  const int channel = first_channel();
  EACH_ROW(job) store(job.y + (size_t)row * job.y_step + channel, load(job.x + (size_t)row * job.x_step + channel));
}

KERNEL add(const Sum job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    store(job.y + at, load(job.a + at) + load(job.b + at) + load_or(job.c, at, 0) + load_or(job.d, at, 0));
  }
}

constexpr int TILE = 1024;

// Through a tile in shared memory, which is square unless one side is short, as an image's three channels are.
KERNEL transpose(const Transpose job) {
  __shared__ float tile[2 * TILE];
  const unsigned rows = job.rows, columns = job.columns;
  const unsigned tall = min(rows, TILE / min(columns, 32u)), wide = min(columns, TILE / tall), step = wide | 1;
  const unsigned down = (rows + tall - 1) / tall, across = (columns + wide - 1) / wide;
  for (unsigned piece = blockIdx.x; piece < job.images * down * across; piece += gridDim.x) {
    const unsigned image = piece / (down * across) * rows * columns;
    const unsigned top = piece / across % down * tall, left = piece % across * wide;
    const unsigned height = min(tall, rows - top), width = min(wide, columns - left);
    for (unsigned i = threadIdx.x; i < height * width; i += THREADS)
      tile[i / width * step + i % width] = job.x[image + (top + i / width) * columns + left + i % width];
    __syncthreads();
    for (unsigned i = threadIdx.x; i < height * width; i += THREADS)
      job.y[image + (left + i / height) * rows + top + i % height] = tile[i % height * step + i / height];
    __syncthreads();
  }
}

KERNEL add_partials(const AddPartials job) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#pragma unroll 4
  for (int part = threadIdx.y; at < job.channels && part < job.parts; part += blockDim.y) sum += job.partials[part * job.channels + at];
  sum = sum_down(sum);
  if (threadIdx.y == 0 && at < job.channels) job.gradient[at % job.filters * (job.channels / job.filters) + at / job.filters] += sum;
}
