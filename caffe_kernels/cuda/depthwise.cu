// Convolution with one filter for each channel. The window's sizes are constants, so that the compiler sees
// which loads the neighbouring pixels of a strip have in common.

#define EACH_TAP UNROLLED(r, KERNEL_H) UNROLLED(s, KERNEL_W)
constexpr int TAPS = KERNEL_H * KERNEL_W;
constexpr int STRIP = 4;  // as in jobs.py

// The first pixel of one of a job's rows, in images of so many pixels.
struct Strip {
  unsigned image, line;
  int h, w;

  __device__ Strip(unsigned row, int height, int width) {
    const unsigned across = (width + STRIP - 1) / STRIP;
    line = row / across, image = line / height, h = line % height, w = row % across * STRIP;
  }
};

// One channel vector of the pixels of a line, counted from the w-th. They are zeros outside the image.
struct Line {
  const float* first;
  unsigned w, width;
  int channels;

  __device__ Line(const float* x, unsigned image, unsigned h, int w, int height, int width, int channels)
      : first(x + int(((image * height + h) * width + w) * channels)), w(w), width(h < height ? width : 0), channels(channels) {}
  __device__ Vector operator[](int distance) const { return w + distance < width ? load(first + distance * channels) : Vector(0); }
};

// Calls visit(i, s, x) with what tap (r, s) of each output pixel i of a strip reads. Each pixel is loaded once.
template <class Job, class Visit>
__device__ void each_tapped(const Job& job, Strip strip, int channel, int r, Visit visit) {
  const int h = strip.h * STRIDE_H - job.down.pad + r * job.down.dilation;
  const Line line(job.x + channel, strip.image, h, strip.w * STRIDE_W - PAD_W, job.down.size, job.across.size, job.channels);
  UNROLLED(distance, (STRIP - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1) {
    const Vector x = line[distance];
    UNROLLED(i, STRIP) UNROLLED(s, KERNEL_W) if (i * STRIDE_W + s * DILATION_W == distance) visit(i, s, x);
  }
}

__device__ void store_strip(float* y, const Epilogue& epilogue, Strip strip, int width, int channel, int channels, Vector (&sums)[STRIP]) {
  const unsigned first = (strip.line * width + strip.w) * channels + channel;
  if (epilogue.scale || epilogue.shift || epilogue.addend || epilogue.mask || epilogue.slope != 1) {
    const Rescaler rescale(epilogue, channel, channels);
    UNROLLED(i, STRIP) sums[i] = finished(epilogue, rescale, sums[i], strip.w + i < width ? first + i * channels : first);
  }
  UNROLLED(i, STRIP) if (strip.w + i < width) store(y + first + i * channels, sums[i]);
}

KERNEL depthwise(const Depthwise job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const Strip strip(row, job.down.outputs, job.across.outputs);
    Vector sums[STRIP] = {0, 0, 0, 0};
    UNROLLED(r, KERNEL_H) each_tapped(job, strip, channel, r, [&](int i, int s, Vector x) {
      sums[i] = multiply_add(x, load(job.filters + (r * KERNEL_W + s) * job.channels + channel), sums[i]);
    });
    store_strip(job.y, job.epilogue, strip, job.across.outputs, channel, job.channels, sums);
  }
}

KERNEL depthwise_data_gradient(const DepthwiseDataGradient job) {
  await_previous();
  const int channel = first_channel();
  const FilterAxis &down = job.down, &across = job.across;
  EACH_ROW(job) {
    const Strip strip(row, down.size, across.size);
    const int remainder = STRIP % STRIDE_W ? strip.w % STRIDE_W : 0;
    Vector sums[STRIP] = {0, 0, 0, 0};
    UNROLLED(r, KERNEL_H) {
      const int h = strip.h + down.pad - r * down.dilation;
      if (h % STRIDE_H) continue;
      const Line line(job.dy + channel, strip.image, h / STRIDE_H, unsigned(strip.w) / STRIDE_W, down.outputs, across.outputs, job.channels);
      UNROLLED(back, STRIP + (KERNEL_W - 1) * DILATION_W) {
        const int distance = STRIP - 1 + PAD_W - back;
        if ((remainder + distance) % STRIDE_W) continue;
        const Vector dy = line[(remainder + distance) / STRIDE_W];
        UNROLLED(i, STRIP) UNROLLED(s, KERNEL_W) {
          if (i + PAD_W - s * DILATION_W == distance)
            sums[i] = multiply_add(dy, load(job.filters + (r * KERNEL_W + s) * job.channels + channel), sums[i]);
        }
      }
    }
    store_strip(job.dx, job.epilogue, strip, across.size, channel, job.channels, sums);
  }
}

KERNEL depthwise_filter_gradient(const DepthwiseFilterGradient job) {
  await_previous();
  const int channel = first_channel();
  Vector sums[KERNEL_H][KERNEL_W];
  EACH_TAP sums[r][s] = 0;
  EACH_ROW(job) {
    const Strip strip(row, job.down.outputs, job.across.outputs);
    Vector dy[STRIP];
    const Line line(job.dy + channel, strip.image, strip.h, strip.w, job.down.outputs, job.across.outputs, job.channels);
    UNROLLED(i, STRIP) dy[i] = line[i];
    UNROLLED(r, KERNEL_H) each_tapped(job, strip, channel, r, [&](int i, int s, Vector x) { sums[r][s] = multiply_add(x, dy[i], sums[r][s]); });
  }
  EACH_TAP {
    const Vector sum = sum_down(sums[r][s]);
    if (threadIdx.y == 0 && channel < job.channels)
      store(job.partials + (blockIdx.y * TAPS + r * KERNEL_W + s) * job.channels + channel, sum);
  }
}
