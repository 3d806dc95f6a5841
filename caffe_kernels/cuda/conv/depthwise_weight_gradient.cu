// Depthwise convolution's weight gradient. Each row of blocks leaves a partial sum, which AddPartials adds up.
#include "depthwise.cuh"

KERNEL_TWO_PER_SM(DepthwiseWeightGradient, job) {
  const int channel = first_channel();
  const ChannelAffine prologue(job.prologue, channel, job.channels);
  Vector sums[KERNEL_H][KERNEL_W];
  EACH_TAP sums[r][s] = 0;
  EACH_ROW(job) {
    const Patch patch(job, row, channel);
    EACH_PIXEL {
      const Loaded loaded = load(job.dy + patch.pixel(i, j).at);
      const Vector dy = patch.pixel(i, j).exists ? loaded : Loaded{};
      EACH_TAP sums[r][s] = multiply_add(patch.input(i, j, r, s, prologue), dy, sums[r][s]);
    }
  }
  EACH_TAP {
    const Vector sum = sum_over_y(sums[r][s]);
    if (threadIdx.y == 0 && channel < job.channels)
      store(job.partials + ((blockIdx.y * KERNEL_H + r) * KERNEL_W + s) * job.channels + channel, sum);
  }
}
