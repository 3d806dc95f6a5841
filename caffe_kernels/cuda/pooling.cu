// Pooling kernels.

struct Range {
  int begin, end;
};

__device__ int start(const PoolAxis& axis, int window) { return window * axis.stride - axis.pad; }

// The input positions in a window.
__device__ Range covered(const PoolAxis& axis, int window) {
  return {max(start(axis, window), 0), min(start(axis, window) + axis.kernel, axis.size)};
}

// The windows that hold an input position.
__device__ Range covering(const PoolAxis& axis, int position) {
  const int padded = position + axis.pad;
  return {max(padded - axis.kernel + axis.stride, 0) / axis.stride, min(padded / axis.stride + 1, axis.outputs)};
}

// One over the window's area, which counts the padding but not what hangs over it.
__device__ float weight(const Pooling& job, int i, int j) {
  const int height = min(job.down.kernel, job.down.size + job.down.pad - start(job.down, i));
  const int width = min(job.across.kernel, job.across.size + job.across.pad - start(job.across, j));
  return 1.f / (max(height, 1) * max(width, 1));
}

__device__ float place(const Pooling& job, int i, int j, int h, int w) {
  return (h - start(job.down, i)) * job.across.kernel + w - start(job.across, j);
}

KERNEL pool(const Pooling job) {
  await_previous();
  const int channel = first_channel();
  const PoolAxis &down = job.down, &across = job.across;
  EACH_ROW(job) {
    const unsigned line = row / across.outputs, image = line / down.outputs;
    const int i = line % down.outputs, j = row % across.outputs;
    const Range heights = covered(down, i), widths = covered(across, j);
    const bool empty = heights.begin >= heights.end || widths.begin >= widths.end;
    Vector result = job.average || empty ? 0.f : MINUS_INFINITY, winner = place(job, i, j, heights.begin, widths.begin);
    for (int h = heights.begin; h < heights.end; ++h)
      for (int w = widths.begin; w < widths.end; ++w) {
        Vector value = load(job.x + ((image * down.size + h) * across.size + w) * job.channels + channel);
        if (job.average) {
          result = result + value;
          continue;
        }
        const float here = place(job, i, j, h, w);
        EACH_LANE if (value[lane] > result[lane] || isnan(value[lane])) result[lane] = value[lane], winner[lane] = here;
      }
    store(job.y + row * job.channels + channel, job.average ? result * weight(job, i, j) : result);
    if (job.winners) store(job.winners + row * job.channels + channel, winner);
  }
}

KERNEL unpool(const PoolingGradient job) {
  await_previous();
  const int channel = first_channel();
  const Pooling& pooling = job.pooling;
  const PoolAxis &down = pooling.down, &across = pooling.across;
  EACH_ROW(job) {
    const unsigned line = row / across.size, image = line / down.size;
    const int h = line % down.size, w = row % across.size;
    const Range window_rows = covering(down, h), window_columns = covering(across, w);
    Vector gradient = 0;
    for (int i = window_rows.begin; i < window_rows.end; ++i)
      for (int j = window_columns.begin; j < window_columns.end; ++j) {
        const unsigned at = ((image * down.outputs + i) * across.outputs + j) * job.channels + channel;
        Vector dy = load(job.dy + at);
        if (pooling.average) {
          gradient = multiply_add(dy, weight(pooling, i, j), gradient);
          continue;
        }
        Vector winner = load(pooling.winners + at);
        const float here = place(pooling, i, j, h, w);
        EACH_LANE if (winner[lane] == here) gradient[lane] += dy[lane];
      }
    store(job.dx + row * job.channels + channel, gradient);
  }
}
