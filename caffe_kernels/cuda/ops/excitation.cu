// The kernels of squeeze-and-excitation (Axpy), which scales each channel of each image by its own factor.

KERNEL(Excitation, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    store(job.y + at, multiply_add(load(job.x + at), load(job.factors + (row / job.area * job.channels + channel)), load_or_zero(job.addend, at)));
  }
}

// The threads along y divide an image's pixels among them.
KERNEL(FactorGradient, job) {
  const int channel = first_channel();
  for (unsigned image = blockIdx.y; image < job.rows; image += gridDim.y) {
    Vector total = 0;
#pragma unroll 4
    for (unsigned pixel = threadIdx.y; channel < job.channels && pixel < job.area; pixel += blockDim.y) {
      const unsigned at = (image * job.area + pixel) * job.channels + channel;
      total = multiply_add(load(job.x + at), load(job.dy + at), total);
    }
    total = sum_over_y(total);
    if (threadIdx.y == 0 && channel < job.channels) store(job.gradient + (image * job.channels + channel), total);
  }
}
