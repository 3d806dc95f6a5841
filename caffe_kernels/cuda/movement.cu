// Kernels that copy, transpose and add.

KERNEL copy(const Copy job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) store(job.y + (size_t)row * job.y_step + channel, load(job.x + (size_t)row * job.x_step + channel));
}

KERNEL add(const Sum job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    store(job.y + at, load(job.a + at) + load(job.b + at) + load_or(job.c, at, 0) + load_or(job.d, at, 0));
  }
}

constexpr int TILE = 1024;

// Through a tile in shared memory, which is square unless one side is short, as an image's three channels are.
KERNEL transpose(const Transpose job) {
  await_previous();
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
