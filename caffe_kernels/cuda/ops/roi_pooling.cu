// Kernels that pool the bins of regions.

__device__ int held(float edge, int size) { return edge > 0 ? int(fminf(edge, size)) : 0; }

// The positions in a bin. Each step rounds to float32, as in the layers, so no product may be fused with a sum.
__device__ Range covered(const Rois& regions, const RoiAxis& axis, float first, float last, int index) {
  auto times = [](float a, float b) { return __fmul_rn(a, b); };
  if (regions.averages) {
    const float start = times(roundf(first), regions.scale), size = larger(times(roundf(last) + 1, regions.scale) - start, 0.1f) / axis.bins;
    return {held(floorf(times(index, size) + start), axis.size), held(ceilf(times(index + 1, size) + start), axis.size)};
  }
  const float start = roundf(times(first, regions.scale)), size = larger(roundf(times(last, regions.scale)) - start + 1, 1) / axis.bins;
  return {held(start + floorf(times(index, size)), axis.size), held(start + ceilf(times(index + 1, size)), axis.size)};
}

struct Bin {
  float image;
  unsigned corner, step;  // its offset at its image's first pixel, and the distance between pixels
  Range heights, widths;
  int area;

  __device__ Bin(const Rois& regions, unsigned row, int channels) {
    const unsigned bins = regions.down.bins * regions.across.bins, own = row % bins;
    const float* box = regions.boxes + row / bins * 5;
    image = box[0], step = regions.averages ? channels * bins : channels;
    corner = inside(image, regions.images) * regions.down.size * regions.across.size * step;
    corner += regions.averages ? channels * own : 0;
    heights = covered(regions, regions.down, box[2], box[4], own / regions.across.bins);
    widths = covered(regions, regions.across, box[1], box[3], own % regions.across.bins);
    area = max(heights.end - heights.begin, 0) * max(widths.end - widths.begin, 0);
  }
};

#define EACH_PIXEL(bin, width) \
  for (int h = bin.heights.begin; h < bin.heights.end; ++h) \
    _Pragma("unroll 4") for (int pixel = h * width + bin.widths.begin; pixel < h * width + bin.widths.end; ++pixel)

KERNEL pool_regions(const RoiPool job) {
  await_previous();
  const int channel = first_channel(), width = job.regions.across.size;
  EACH_ROW(job) {
    const Bin bin(job.regions, row, job.channels);
    if (!is_inside(bin.image, job.regions.images)) job.bad_index[1] = bin.image;
    Vector result = bin.area && !job.regions.averages ? MINUS_INFINITY : 0.f, argmax = bin.heights.begin * width + bin.widths.begin;
    EACH_PIXEL(bin, width) {
      Vector value = load(job.x + (bin.corner + pixel * bin.step + channel));
      EACH_LANE if (job.regions.averages) result[lane] += value[lane];
      else if (value[lane] > result[lane] || isnan(value[lane])) result[lane] = value[lane], argmax[lane] = pixel;
    }
    store(job.y + (row * job.channels + channel), job.regions.averages ? result * (1.f / max(bin.area, 1)) : result);
    if (job.argmax) store(job.argmax + (row * job.channels + channel), argmax);
  }
}

KERNEL region_gradient(const RoiPoolGradient job) {
  await_previous();
  const int channel = first_channel(), width = job.regions.across.size;
  EACH_ROW(job) {
    const Bin bin(job.regions, row, job.channels);
    if (!bin.area) continue;
    Vector dy = load(job.dy + (row * job.channels + channel)), argmax = load_or(job.argmax, row * job.channels + channel, 0);
    float* dx = job.dx + (bin.corner + channel);
    if (job.argmax) EACH_LANE atomicAdd(dx + (int(argmax[lane]) * bin.step + lane), dy[lane]);
    else EACH_PIXEL(bin, width) EACH_LANE atomicAdd(dx + (pixel * bin.step + lane), dy[lane] * (1.f / bin.area));
  }
}
