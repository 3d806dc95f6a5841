// Pooling kernels. A small square window has its SIDE and its STRIDE as constants; any other has a SIDE of 0.

// Each maximum's place in its window. Place is a byte if that is enough, and else a float.
struct alignas(sizeof(Place) * WIDTH > 16 ? 16 : sizeof(Place) * WIDTH) Argmax {
  Place lanes[WIDTH];
};

__device__ Argmax& argmax_at(const Pooling& job, unsigned at) { return *reinterpret_cast<Argmax*>(reinterpret_cast<Place*>(job.argmax) + at); }

__device__ int start(const PoolAxis& axis, int window) { return window * axis.stride - axis.pad; }

// The input positions in a window.
__device__ Range covered(const PoolAxis& axis, int window) {
  return {max(start(axis, window), 0), min(start(axis, window) + axis.kernel, axis.size)};
}

// The windows that hold an input position.
__device__ Range covering(const PoolAxis& axis, int position) {
  const unsigned padded = position + axis.pad, stride = axis.stride;
  return {int(max(int(padded + stride) - axis.kernel, 0) / stride), min(int(padded / stride) + 1, axis.outputs)};
}

// One over the window's area, which counts the padding but not what hangs over it.
__device__ float weight(const Pooling& job, int i, int j) {
  const int height = min(job.down.kernel, job.down.size + job.down.pad - start(job.down, i));
  const int width = min(job.across.kernel, job.across.size + job.across.pad - start(job.across, j));
  return 1.f / (max(height, 1) * max(width, 1));
}

__device__ int place(const Pooling& job, int i, int j, int h, int w) {
  return LOCATES ? h * job.across.size + w : (h - start(job.down, i)) * job.across.kernel + w - start(job.across, j);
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

// Part of a window: its sum, or else its maxima and their places.
struct Partial {
  Vector values, places;

  __device__ Partial operator+(Partial other) {
    EACH_LANE {
      const float value = other.values[lane];
      // The first maximum wins, or the last NaN.
      const bool is_earlier = other.places[lane] < places[lane];
      const bool wins = isnan(value) ? !(isnan(values[lane]) && is_earlier) : value > values[lane] || (value == values[lane] && is_earlier);
      if (AVERAGE) other.values[lane] += values[lane];
      else if (!wins) other.values[lane] = values[lane], other.places[lane] = places[lane];
    }
    return other;
  }
};

// The block's threads share each window.
__device__ void pool_together(const Pooling& job, int channel) {
  for (unsigned row = blockIdx.y; row < job.rows; row += gridDim.y) {
    const unsigned line = row / job.across.outputs, image = line / job.down.outputs;
    const int i = line % job.down.outputs, j = row % job.across.outputs;
    const Range heights = covered(job.down, i), widths = covered(job.across, j);
    const unsigned width = max(widths.end - widths.begin, 0), area = max(heights.end - heights.begin, 0) * width;
    Partial partial = {AVERAGE || !area ? 0.f : MINUS_INFINITY, area ? place(job, i, j, heights.begin, widths.begin) : -1};
#pragma unroll 8
    for (unsigned at = threadIdx.y; channel < job.channels && at < area; at += blockDim.y) {
      const int h = heights.begin + at / width, w = widths.begin + at % width;
      partial = partial + Partial{load(job.x + (((image * job.down.size + h) * job.across.size + w) * job.channels + channel)), place(job, i, j, h, w)};
    }
    partial = AVERAGE ? Partial{sum_down(partial.values) * weight(job, i, j)} : sum_down(partial);
    if (threadIdx.y > 0 || channel >= job.channels) continue;
    store(job.y + row * job.channels + channel, partial.values);
    if (job.argmax) EACH_LANE argmax_at(job, row * job.channels + channel).lanes[lane] = int(partial.places[lane]);
  }
}

KERNEL pool(const Pooling job) {
  await_previous();
  const int channel = first_channel();
  const PoolAxis &down = job.down, &across = job.across;
  if (SHARED) return pool_together(job, channel);
  EACH_ROW(job) {
    const unsigned line = row / across.outputs, image = line / down.outputs;
    const int i = line % down.outputs, j = row % across.outputs;
    const Range heights = covered(down, i), widths = covered(across, j);
    const bool empty = heights.begin >= heights.end || widths.begin >= widths.end;
    auto pixel = [&](int h, int w) { return load(job.x + ((image * down.size + h) * across.size + w) * job.channels + channel); };
    Vector result = AVERAGE || empty ? 0.f : MINUS_INFINITY;
    if (AVERAGE) {
      each_place<SIDE>(heights, widths, [&](int h, int w, bool inside) { result = result + (inside ? pixel(h, w) : Loaded{}); });
      result = result * weight(job, i, j);
    } else if (job.argmax) {
      int winner[WIDTH];
      EACH_LANE winner[lane] = empty ? -1 : place(job, i, j, heights.begin, widths.begin);
      each_place<SIDE>(heights, widths, [&](int h, int w, bool inside) {
        Vector value = pixel(h, w);
        EACH_LANE if (value[lane] > result[lane] || (isnan(value[lane]) && inside)) winner[lane] = place(job, i, j, h, w);
        EACH_LANE result[lane] = larger(result[lane], value[lane]);
      });
      Argmax argmax;
      EACH_LANE argmax.lanes[lane] = winner[lane];
      argmax_at(job, row * job.channels + channel) = argmax;
    } else {
      each_place<SIDE>(heights, widths, [&](int h, int w, bool) {
        Vector value = pixel(h, w);
        EACH_LANE result[lane] = larger(result[lane], value[lane]);
      });
    }
    store(job.y + row * job.channels + channel, result);
  }
}

constexpr int NOWHERE = -2;

// What one window passes back.
struct Window {
  Vector dy;
  Argmax argmax;

  // Where x is not read anyway, a window's maximum stands for it, and there are fewer of those.
  __device__ Window(const PoolingGradient& job, unsigned image, int i, int j, int channel) {
    const Pooling& pooling = job.pooling;
    const unsigned at = ((image * pooling.down.outputs + i) * pooling.across.outputs + j) * job.channels + channel;
    dy = load(job.dy + at);
    if (AVERAGE) dy = dy * weight(pooling, i, j);
    else argmax = argmax_at(pooling, at);
    if (BY_MAXIMA) dy = masked(dy, load(pooling.y + at));
  }

  __device__ void add_to(Vector& gradient, int place) {
    EACH_LANE if (AVERAGE ? place != NOWHERE : argmax.lanes[lane] == place) gradient[lane] += dy[lane];
  }
};

// A thread has a square of PATCH by PATCH places in the padded image, so that it reads each of their windows once.
KERNEL unpool(const PoolingGradient job) {
  await_previous();
  constexpr int BEFORE = SIDE ? (SIDE - 1) / STRIDE : 0, WINDOWS = BEFORE + PATCH / STRIDE;
  const int channel = first_channel();
  const Pooling& pooling = job.pooling;
  const PoolAxis &down = pooling.down, &across = pooling.across;
  const unsigned height = (down.size + down.pad + PATCH - 1) / PATCH, width = (across.size + across.pad + PATCH - 1) / PATCH;
  const struct { int channels; unsigned rows; } patches = {job.channels, job.rows / (down.size * across.size) * height * width};
  EACH_ROW(patches) {
    const unsigned line = row / width, image = line / height, top = line % height * PATCH, left = row % width * PATCH;
    Vector gradients[PATCH][PATCH] = {};
    Loaded addends[PATCH][PATCH], masks[PATCH][PATCH];
    auto pixel = [&](int a, int b) {
      const unsigned h = top + a - down.pad, w = left + b - across.pad;
      return h < down.size && w < across.size ? int(((image * down.size + h) * across.size + w) * job.channels + channel) : -1;
    };
    if (job.addend) UNROLLED(a, PATCH) UNROLLED(b, PATCH) {
      addends[a][b] = load(job.addend + max(pixel(a, b), 0)), masks[a][b] = load_or_zero(pooling.x, max(pixel(a, b), 0));
    }
    if (SIDE) UNROLLED(u, WINDOWS) UNROLLED(v, WINDOWS) {
      const int i = top / STRIDE + u - BEFORE, j = left / STRIDE + v - BEFORE;
      const int nearest_i = min(max(i, 0), down.outputs - 1), nearest_j = min(max(j, 0), across.outputs - 1);
      Window window(job, image, nearest_i, nearest_j, channel);
      UNROLLED(a, PATCH) UNROLLED(b, PATCH) {
        const unsigned r = a + (BEFORE - u) * STRIDE, s = b + (BEFORE - v) * STRIDE;
        const int here = LOCATES ? place(pooling, i, j, top + a - down.pad, left + b - across.pad) : r * SIDE + s;
        if (r < SIDE && s < SIDE) window.add_to(gradients[a][b], i == nearest_i && j == nearest_j ? here : NOWHERE);
      }
    } else if (pixel(0, 0) >= 0) {
      const int h = top - down.pad, w = left - across.pad;
      each_place<0>(covering(down, h), covering(across, w), [&](int i, int j, bool) {
        Window(job, image, i, j, channel).add_to(gradients[0][0], place(pooling, i, j, h, w));
      });
    }
    UNROLLED(a, PATCH) UNROLLED(b, PATCH) {
      Vector gradient = job.addend ? gradients[a][b] + addends[a][b] : gradients[a][b];
      if (pixel(a, b) >= 0) store(job.dx + pixel(a, b), pooling.x ? masked(gradient, masks[a][b]) : gradient);
    }
  }
}
