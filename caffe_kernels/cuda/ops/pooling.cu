// Max and average pooling, and their gradients. `_pooling_constants` in kernels.py explains the names in capitals.

// The index of each maximum in its window or, with PLANE_INDICES, in its plane. It is stored in a byte if it fits.
template <bool BYTE> struct IndexType { using Type = float; };
template <> struct IndexType<true> { using Type = unsigned char; };
using Index = IndexType<BYTE_INDICES>::Type;
struct alignas(sizeof(Index) * WIDTH > 16 ? 16 : sizeof(Index) * WIDTH) Argmax {
  Index elements[WIDTH];
};

__device__ Argmax& argmax_at(const Pooling& job, unsigned at) { return *reinterpret_cast<Argmax*>(reinterpret_cast<Index*>(job.argmax) + at); }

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

// One over the window's area. As in Caffe, the area includes the padding, but nothing beyond the padding.
__device__ float inverse_area(const Pooling& job, int i, int j) {
  const int height = min(job.down.kernel, job.down.size + job.down.pad - start(job.down, i));
  const int width = min(job.across.kernel, job.across.size + job.across.pad - start(job.across, j));
  return 1.f / (max(height, 1) * max(width, 1));
}

// The argmax that stands for pixel (h, w) in window (i, j).
__device__ int index_of(const Pooling& job, int i, int j, int h, int w) {
  return PLANE_INDICES ? h * job.across.size + w : (h - start(job.down, i)) * job.across.kernel + w - start(job.across, j);
}

// Calls visit(i, j, inside) over two ranges. With a `count`, the loops are unrolled so that their loads overlap:
// positions past a range's end then repeat its last one, with `inside` false.
template <int count, class Visit>
__device__ void each_position(Range down, Range across, Visit visit) {
  if (down.begin >= down.end || across.begin >= across.end) return;
  UNROLLED(r, count) UNROLLED(s, count) {
    const int i = down.begin + r, j = across.begin + s;
    visit(min(i, down.end - 1), min(j, across.end - 1), i < down.end && j < across.end);
  }
  for (int i = down.begin; !count && i < down.end; ++i)
#pragma unroll 4
    for (int j = across.begin; j < across.end; ++j) visit(i, j, true);
}

// The result over part of a window: the sums, or else the maxima and their indices.
struct Partial {
  Vector values, indices;

  __device__ Partial operator+(Partial other) {
    EACH_ELEMENT {
      const float value = other.values[e];
      // The first maximum wins, or the last NaN.
      const bool is_earlier = other.indices[e] < indices[e];
      const bool wins = isnan(value) ? !(isnan(values[e]) && is_earlier) : value > values[e] || (value == values[e] && is_earlier);
      if (AVERAGE) other.values[e] += values[e];
      else if (!wins) other.values[e] = values[e], other.indices[e] = indices[e];
    }
    return other;
  }
};

// For large windows: the threads along y divide each window's pixels among them.
__device__ void pool_cooperatively(const Pooling& job, int channel) {
  for (unsigned row = blockIdx.y; row < job.rows; row += gridDim.y) {
    const unsigned line = row / job.across.outputs, image = line / job.down.outputs;
    const int i = line % job.down.outputs, j = row % job.across.outputs;
    const Range heights = covered(job.down, i), widths = covered(job.across, j);
    const unsigned width = max(widths.end - widths.begin, 0), area = max(heights.end - heights.begin, 0) * width;
    Partial partial = {AVERAGE || !area ? 0.f : MINUS_INFINITY, area ? index_of(job, i, j, heights.begin, widths.begin) : -1};
#pragma unroll 8
    for (unsigned at = threadIdx.y; channel < job.channels && at < area; at += blockDim.y) {
      const int h = heights.begin + at / width, w = widths.begin + at % width;
      partial = partial + Partial{load(job.x + (((image * job.down.size + h) * job.across.size + w) * job.channels + channel)), index_of(job, i, j, h, w)};
    }
    partial = AVERAGE ? Partial{sum_over_y(partial.values) * inverse_area(job, i, j)} : sum_over_y(partial);
    if (threadIdx.y > 0 || channel >= job.channels) continue;
    store(job.y + row * job.channels + channel, partial.values);
    if (job.argmax) EACH_ELEMENT argmax_at(job, row * job.channels + channel).elements[e] = int(partial.indices[e]);
  }
}

KERNEL(Pooling, job) {
  const int channel = first_channel();
  const PoolAxis &down = job.down, &across = job.across;
  if (COOPERATIVE) return pool_cooperatively(job, channel);
  EACH_ROW(job) {
    const unsigned line = row / across.outputs, image = line / down.outputs;
    const int i = line % down.outputs, j = row % across.outputs;
    const Range heights = covered(down, i), widths = covered(across, j);
    const bool empty = heights.begin >= heights.end || widths.begin >= widths.end;
    auto pixel = [&](int h, int w) { return load(job.x + ((image * down.size + h) * across.size + w) * job.channels + channel); };
    Vector result = AVERAGE || empty ? 0.f : MINUS_INFINITY;
    if (AVERAGE) {
      each_position<WINDOW>(heights, widths, [&](int h, int w, bool inside) { result = result + (inside ? pixel(h, w) : Loaded{}); });
      result = result * inverse_area(job, i, j);
    } else if (job.argmax) {
      int best[WIDTH];
      EACH_ELEMENT best[e] = empty ? -1 : index_of(job, i, j, heights.begin, widths.begin);
      each_position<WINDOW>(heights, widths, [&](int h, int w, bool inside) {
        Vector value = pixel(h, w);
        EACH_ELEMENT if (value[e] > result[e] || (isnan(value[e]) && inside)) best[e] = index_of(job, i, j, h, w);
        EACH_ELEMENT result[e] = max_nan(result[e], value[e]);
      });
      Argmax argmax;
      EACH_ELEMENT argmax.elements[e] = best[e];
      argmax_at(job, row * job.channels + channel) = argmax;
    } else {
      each_position<WINDOW>(heights, widths, [&](int h, int w, bool) {
        Vector value = pixel(h, w);
        EACH_ELEMENT result[e] = max_nan(result[e], value[e]);
      });
    }
    store(job.y + row * job.channels + channel, result);
  }
}

constexpr int NOWHERE = -2;  // matches no argmax, not even the -1 of an empty window

// The gradient of one window, and its argmax.
struct Window {
  Vector dy;
  Argmax argmax;

  __device__ Window(const PoolingGradient& job, unsigned image, int i, int j, int channel) {
    const Pooling& pooling = job.pooling;
    const unsigned at = ((image * pooling.down.outputs + i) * pooling.across.outputs + j) * job.channels + channel;
    dy = load(job.dy + at);
    if (AVERAGE) dy = dy * inverse_area(pooling, i, j);
    else argmax = argmax_at(pooling, at);
    if (MASK_BY_OUTPUT) dy = masked(dy, load(pooling.y + at));  // a fused ReLU's derivative: y is smaller to read than x
  }

  __device__ void add_to(Vector& gradient, int index) {
    EACH_ELEMENT if (AVERAGE ? index != NOWHERE : argmax.elements[e] == index) gradient[e] += dy[e];
  }
};

// A thread writes PATCH x PATCH pixels of the padded image, and so reads the windows that they share only once.
KERNEL(PoolingGradient, job) {
  constexpr int BEFORE = WINDOW ? (WINDOW - 1) / STRIDE : 0, WINDOWS = BEFORE + PATCH / STRIDE;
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
    if (WINDOW) UNROLLED(u, WINDOWS) UNROLLED(v, WINDOWS) {
      const int i = top / STRIDE + u - BEFORE, j = left / STRIDE + v - BEFORE;
      const int nearest_i = min(max(i, 0), down.outputs - 1), nearest_j = min(max(j, 0), across.outputs - 1);
      Window window(job, image, nearest_i, nearest_j, channel);
      UNROLLED(a, PATCH) UNROLLED(b, PATCH) {
        const unsigned r = a + (BEFORE - u) * STRIDE, s = b + (BEFORE - v) * STRIDE;
        const int here = PLANE_INDICES ? index_of(pooling, i, j, top + a - down.pad, left + b - across.pad) : r * WINDOW + s;
        if (r < WINDOW && s < WINDOW) window.add_to(gradients[a][b], i == nearest_i && j == nearest_j ? here : NOWHERE);
      }
    } else if (pixel(0, 0) >= 0) {
      const int h = top - down.pad, w = left - across.pad;
      each_position<0>(covering(down, h), covering(across, w), [&](int i, int j, bool) {
        Window(job, image, i, j, channel).add_to(gradients[0][0], index_of(pooling, i, j, h, w));
      });
    }
    UNROLLED(a, PATCH) UNROLLED(b, PATCH) {
      Vector gradient = job.addend ? gradients[a][b] + addends[a][b] : gradients[a][b];
      if (pixel(a, b) >= 0) store(job.dx + pixel(a, b), pooling.x ? masked(gradient, masks[a][b]) : gradient);
    }
  }
}
