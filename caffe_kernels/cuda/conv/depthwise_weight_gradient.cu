// Depthwise convolution's gradient by the filters.
#include "patches.cuh"

HEAVY_KERNEL depthwise_filter_gradient(const DepthwiseWeightGradient job) {
  await_previous();
  const int channel = first_channel();
  const Rescaler prologue(job.prologue, channel, job.channels);
  Vector sums[KERNEL_H][KERNEL_W];
  EACH_TAP sums[r][s] = 0;
  EACH_ROW(job) {
    const Patch patch(job, row, channel);
    EACH_PIXEL {
      const Loaded loaded = load(job.dy + patch.pixel(i, j).at);
      const Vector dy = patch.pixel(i, j).exists ? loaded : Loaded{};
      EACH_TAP sums[r][s] = multiply_add(patch.tapped(i, j, r, s, prologue), dy, sums[r][s]);
    }
  }
  EACH_TAP {
    const Vector sum = sum_down(sums[r][s]);
    if (threadIdx.y == 0 && channel < job.channels)
      store(job.partials + ((blockIdx.y * KERNEL_H + r) * KERNEL_W + s) * job.channels + channel, sum);
  }
}
