// Small kernels around a convolution: padding its input's channels, and adding up the parts of its weight gradient.

KERNEL(PadChannels, job) {
  const unsigned quads = (job.depth + 3) / 4, count = job.pixels * quads;
  struct alignas(4 * sizeof(Value)) Quad { Value values[4]; } quads_read[4];
  UNROLLED(j, 4) {
    const unsigned quad = min((blockIdx.x * 4 + j) * THREADS + threadIdx.x, count - 1), first = quad % quads * 4;
    UNROLLED(i, 4) quads_read[j].values[i] = first + i < job.depth ? job.x[quad / quads * job.x_step + first + i] : 0;
  }
  UNROLLED(j, 4) {
    const unsigned quad = (blockIdx.x * 4 + j) * THREADS + threadIdx.x;
    if (quad < count) reinterpret_cast<Quad*>(job.y)[quad] = quads_read[j];
  }
}

KERNEL(AddPartials, job) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  if (at < job.size) {
    const float* first = job.partials + (size_t)(at / job.filter_size) * job.filter_step + job.offsets[at % job.filter_size];
#pragma unroll 8
    for (size_t part = threadIdx.y; part < job.parts; part += blockDim.y) sum += first[part * job.part_step];
  }
  sum = sum_over_y(sum);
  if (threadIdx.y == 0 && at < job.size) job.gradient[at] += sum;
}
