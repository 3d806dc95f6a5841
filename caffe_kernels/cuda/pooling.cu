// Pooling kernels. A small square window has its SIDE and its STRIDE as constants; any other has a SIDE of 0.

// Each maximum's place in its window. Place is a byte if that is enough.
struct alignas(sizeof(Place) * WIDTH > 16 ? 16 : sizeof(Place) * WIDTH) Winners {
  Place lanes[WIDTH];
};

__device__ Winners& winners_at(const Pooling& job, unsigned at) { return *reinterpret_cast<Winners*>(reinterpret_cast<Place*>(job.winners) + at); }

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
  const unsigned padded = position + axis.pad, stride = SIDE ? STRIDE : axis.stride;
  return {int(max(int(padded + stride) - axis.kernel, 0) / stride), min(int(padded / stride) + 1, axis.outputs)};
}

// One over the window's area, which counts the padding but not what hangs over it.
__device__ float weight(const Pooling& job, int i, int j) {
  const int height = min(job.down.kernel, job.down.size + job.down.pad - start(job.down, i));
  const int width = min(job.across.kernel, job.across.size + job.across.pad - start(job.across, j));
  return 1.f / (max(height, 1) * max(width, 1));
}

__device__ int place(const Pooling& job, int i, int j, int h, int w) {
  return (h - start(job.down, i)) * job.across.kernel + w - start(job.across, j);
}

// Calls visit(i, j, inside) over two ranges. With a `count`, the loops are unrolled so that their loads overlap:
// places past a range's end then repeat its last one, and are not `inside`.
template <int count, class Visit>
__device__ void each_place(Range down, Range across, Visit visit) {
  if (down.begin >= down.end || across.begin >= across.end) return;
  UNROLLED(r, count) UNROLLED(s, count) {
    const int i = down.begin + r, j = across.begin + s;
    visit(min(i, down.end - 1), min(j, across.end - 1), i < down.end && j < across.end);
  }
  for (int i = down.begin; !count && i < down.end; ++i)
#pragma unroll 4
    for (int j = across.begin; j < across.end; ++j) visit(i, j, true);
}

// The block's threads share each image's one window.
__device__ void average_whole(const Pooling& job, int channel) {
  const int height = covered(job.down, 0).end, width = covered(job.across, 0).end;
  for (unsigned image = blockIdx.y; image < job.rows; image += gridDim.y) {
    Vector sum = 0;
#pragma unroll 8
    for (int at = threadIdx.y; channel < job.channels && at < height * width; at += blockDim.y)
      sum = sum + load(job.x + ((image * job.down.size + at / width) * job.across.size + at % width) * job.channels + channel);
    sum = sum_down(sum);
    if (threadIdx.y == 0 && channel < job.channels) store(job.y + image * job.channels + channel, sum * weight(job, 0, 0));
  }
}

KERNEL pool(const Pooling job) {
  await_previous();
  const int channel = first_channel();
  const PoolAxis &down = job.down, &across = job.across;
  if (job.average && down.outputs == 1 && across.outputs == 1) return average_whole(job, channel);
  EACH_ROW(job) {
    const unsigned line = row / across.outputs, image = line / down.outputs;
    const int i = line % down.outputs, j = row % across.outputs;
    const Range heights = covered(down, i), widths = covered(across, j);
    const bool empty = heights.begin >= heights.end || widths.begin >= widths.end;
    auto pixel = [&](int h, int w) { return load(job.x + ((image * down.size + h) * across.size + w) * job.channels + channel); };
    Vector result = job.average || empty ? 0.f : MINUS_INFINITY;
    if (job.average) {
      each_place<SIDE>(heights, widths, [&](int h, int w, bool inside) { result = result + (inside ? pixel(h, w) : Loaded{}); });
      result = result * weight(job, i, j);
    } else if (job.winners) {
      int winner[WIDTH];
      EACH_LANE winner[lane] = place(job, i, j, heights.begin, widths.begin);
      each_place<SIDE>(heights, widths, [&](int h, int w, bool) {
        Vector value = pixel(h, w);
        EACH_LANE if (value[lane] > result[lane] || isnan(value[lane])) winner[lane] = place(job, i, j, h, w);
        EACH_LANE result[lane] = larger(result[lane], value[lane]);
      });
      Winners winners;
      EACH_LANE winners.lanes[lane] = winner[lane];
      winners_at(job, row * job.channels + channel) = winners;
    } else {
      each_place<SIDE>(heights, widths, [&](int h, int w, bool) {
        Vector value = pixel(h, w);
        EACH_LANE result[lane] = larger(result[lane], value[lane]);
      });
    }
    store(job.y + row * job.channels + channel, result);
  }
}

KERNEL unpool(const PoolingGradient job) {
  await_previous();
  constexpr int WINDOWS = (SIDE + STRIDE - 1) / STRIDE;
  const int channel = first_channel();
  const Pooling& pooling = job.pooling;
  const PoolAxis &down = pooling.down, &across = pooling.across;
  EACH_ROW(job) {
    const unsigned line = row / across.size, image = line / down.size, own = row * job.channels + channel;
    const int h = line % down.size, w = row % across.size;
    const Range window_rows = covering(down, h), window_columns = covering(across, w);
    auto window = [&](int i, int j) { return ((image * down.outputs + i) * across.outputs + j) * job.channels + channel; };
    const Loaded addend = load_or_zero(job.addend, own), x = load_or_zero(pooling.x, own);
    Vector gradient = 0;
    if (pooling.average) {
      each_place<WINDOWS>(window_rows, window_columns, [&](int i, int j, bool inside) {
        if (inside) gradient = multiply_add(load(job.dy + window(i, j)), weight(pooling, i, j), gradient);
      });
    } else {
      // Where x is not read anyway, a window's maximum stands for it, and there are fewer of those.
      auto gather = [&](bool by_maxima) {
        each_place<WINDOWS>(window_rows, window_columns, [&](int i, int j, bool inside) {
          Vector dy = load(job.dy + window(i, j));
          const Winners winners = winners_at(pooling, window(i, j));
          if (by_maxima) dy = masked(dy, load(pooling.y + window(i, j)));
          const int here = inside ? place(pooling, i, j, h, w) : -1;
          EACH_LANE if (winners.lanes[lane] == here) gradient[lane] += dy[lane];
        });
      };
      job.masks && !pooling.x ? gather(true) : gather(false);
    }
    gradient = pooling.x ? masked(gradient + addend, x) : gradient + addend;
    store(job.dx + own, gradient);
  }
}
