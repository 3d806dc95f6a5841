// ROIPooling (maxima) and PSROIPooling (averages), and their gradients. A row is one bin of one region of interest.

__device__ int clamped(float edge, int size) { return edge > 0 ? int(fminf(edge, size)) : 0; }

// The positions in a bin. Every operation must round to float32 as the plain layers' do, so __fmul_rn prevents FMAs.
__device__ Range covered(const Rois& regions, const RoiAxis& axis, float first, float last, int index) {
  auto times = [](float a, float b) { return __fmul_rn(a, b); };
  if (regions.averages) {
    const float start = times(roundf(first), regions.scale), size = max_nan(times(roundf(last) + 1, regions.scale) - start, 0.1f) / axis.bins;
    return {clamped(floorf(times(index, size) + start), axis.size), clamped(ceilf(times(index + 1, size) + start), axis.size)};
  }
  const float start = roundf(times(first, regions.scale)), size = max_nan(roundf(times(last, regions.scale)) - start + 1, 1) / axis.bins;
  return {clamped(start + floorf(times(index, size)), axis.size), clamped(start + ceilf(times(index + 1, size)), axis.size)};
}

struct Bin {
  float image;
  unsigned origin, step;  // the offset of the bin's channels in its image's first pixel, and the distance between pixels
  Range heights, widths;
  int area;

  __device__ Bin(const Rois& regions, unsigned row, int channels) {
    const unsigned bins = regions.down.bins * regions.across.bins, bin = row % bins;
    const float* box = regions.boxes + row / bins * 5;
    image = box[0], step = regions.averages ? channels * bins : channels;
    origin = safe_index(image, regions.images) * regions.down.size * regions.across.size * step;
    origin += regions.averages ? channels * bin : 0;
    heights = covered(regions, regions.down, box[2], box[4], bin / regions.across.bins);
    widths = covered(regions, regions.across, box[1], box[3], bin % regions.across.bins);
    area = max(heights.end - heights.begin, 0) * max(widths.end - widths.begin, 0);
  }
};

#define EACH_PIXEL(bin, width) \
  for (int h = bin.heights.begin; h < bin.heights.end; ++h) \
    _Pragma("unroll 4") for (int pixel = h * width + bin.widths.begin; pixel < h * width + bin.widths.end; ++pixel)

KERNEL(RoiPool, job) {
  const int channel = first_channel(), width = job.rois.across.size;
  EACH_ROW(job) {
    const Bin bin(job.rois, row, job.channels);
    if (!in_range(bin.image, job.rois.images)) job.bad_index[1] = bin.image;
    Vector result = bin.area && !job.rois.averages ? MINUS_INFINITY : 0.f, argmax = bin.heights.begin * width + bin.widths.begin;
    EACH_PIXEL(bin, width) {
      Vector value = load(job.x + (bin.origin + pixel * bin.step + channel));
      EACH_ELEMENT if (job.rois.averages) result[e] += value[e];
      else if (value[e] > result[e] || isnan(value[e])) result[e] = value[e], argmax[e] = pixel;
    }
    store(job.y + (row * job.channels + channel), job.rois.averages ? result * (1.f / max(bin.area, 1)) : result);
    if (job.argmax) store(job.argmax + (row * job.channels + channel), argmax);
  }
}

KERNEL(RoiPoolGradient, job) {
  const int channel = first_channel(), width = job.rois.across.size;
  EACH_ROW(job) {
    const Bin bin(job.rois, row, job.channels);
    if (!bin.area) continue;
    Vector dy = load(job.dy + (row * job.channels + channel)), argmax = load_or(job.argmax, row * job.channels + channel, 0);
    float* dx = job.dx + (bin.origin + channel);
    if (job.argmax) EACH_ELEMENT atomicAdd(dx + (int(argmax[e]) * bin.step + e), dy[e]);
    else EACH_PIXEL(bin, width) EACH_ELEMENT atomicAdd(dx + (pixel * bin.step + e), dy[e] * (1.f / bin.area));
  }
}
