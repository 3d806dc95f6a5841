// Convolution with one filter for each channel. KERNEL_H, KERNEL_W, STRIDE_H and STRIDE_W are constants.

#define EACH_TAP \
  _Pragma("unroll") for (int r = 0; r < KERNEL_H; ++r) _Pragma("unroll") for (int s = 0; s < KERNEL_W; ++s)

constexpr int TAPS = KERNEL_H * KERNEL_W;

// One channel vector of a pixel, or zeros outside the image.
__device__ Vector pixel(const float* x, unsigned image, int h, int w, int height, int width, int channels) {
  const bool inside = (unsigned)h < height && (unsigned)w < width;
  return inside ? load(x + ((image * height + h) * width + w) * channels) : Vector(0);
}

// What tap (r, s) of an output pixel reads.
template <class Job>
__device__ Vector tapped(const Job& job, unsigned row, int channel, int r, int s) {
  const FilterAxis &down = job.down, &across = job.across;
  const unsigned line = row / across.outputs;
  const int h = line % down.outputs * STRIDE_H - down.pad + r * down.dilation;
  const int w = row % across.outputs * STRIDE_W - across.pad + s * across.dilation;
  return pixel(job.x + channel, line / down.outputs, h, w, down.size, across.size, job.channels);
}

KERNEL depthwise(const Depthwise job) {
  await_previous();
  const int channel = first_channel();
  const Rescaler rescale(job.epilogue, channel, job.channels);
  EACH_ROW(job) {
    Vector sum = 0;
    EACH_TAP sum = multiply_add(tapped(job, row, channel, r, s), load(job.filters + (r * KERNEL_W + s) * job.channels + channel), sum);
    const unsigned at = row * job.channels + channel;
    store(job.y + at, finished(job.epilogue, rescale, sum, at));
  }
}

KERNEL depthwise_data_gradient(const DepthwiseDataGradient job) {
  await_previous();
  const int channel = first_channel();
  const FilterAxis &down = job.down, &across = job.across;
  EACH_ROW(job) {
    const unsigned line = row / across.size;
    Vector sum = 0;
    EACH_TAP {
      const int h = line % down.size + down.pad - r * down.dilation, w = row % across.size + across.pad - s * across.dilation;
      if (h % STRIDE_H || w % STRIDE_W) continue;
      const Vector dy = pixel(job.dy + channel, line / down.size, h / STRIDE_H, w / STRIDE_W, down.outputs, across.outputs, job.channels);
      sum = multiply_add(dy, load(job.filters + (r * KERNEL_W + s) * job.channels + channel), sum);
    }
    store(job.dx + row * job.channels + channel, sum);
  }
}

KERNEL depthwise_filter_gradient(const DepthwiseFilterGradient job) {
  await_previous();
  const int channel = first_channel();
  Vector sums[KERNEL_H][KERNEL_W];
  EACH_TAP sums[r][s] = 0;
  EACH_ROW(job) {
    const Vector dy = load(job.dy + row * job.channels + channel);
    EACH_TAP sums[r][s] = multiply_add(tapped(job, row, channel, r, s), dy, sums[r][s]);
  }
  EACH_TAP {
    const Vector sum = sum_down(sums[r][s]);
    if (threadIdx.y == 0 && channel < job.channels)
      store(job.partials + (blockIdx.y * TAPS + r * KERNEL_W + s) * job.channels + channel, sum);
  }
}
