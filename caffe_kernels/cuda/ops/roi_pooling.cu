// ROIPooling (maxima) and PSROIPooling (averages), and their gradients. A row is one bin of one region of interest.
// `down` is the vertical axis, and `across` the horizontal one.

__device__ int clamped(float edge, int size) { return edge > 0 ? int(fminf(edge, size)) : 0; }

// The positions in a bin. Every operation must round to float32 as the plain layers' do, so __fmul_rn prevents FMAs.
__device__ Range bin_range(const Rois& rois, const RoiAxis& axis, float first, float last, int index) {
  auto times = [](float a, float b) { return __fmul_rn(a, b); };
  if (rois.position_sensitive) {
    const float start = times(roundf(first), rois.scale), size = max_nan(times(roundf(last) + 1, rois.scale) - start, 0.1f) / axis.bins;
    return {clamped(floorf(times(index, size) + start), axis.size), clamped(ceilf(times(index + 1, size) + start), axis.size)};
  }
  const float start = roundf(times(first, rois.scale)), size = max_nan(roundf(times(last, rois.scale)) - start + 1, 1) / axis.bins;
  return {clamped(start + floorf(times(index, size)), axis.size), clamped(start + ceilf(times(index + 1, size)), axis.size)};
}

struct Bin {
  float image;
  unsigned origin, pixel_stride;  // the offset of the bin's channels in its image's first pixel, and the distance between pixels
  Range heights, widths;
  int area;

  __device__ Bin(const Rois& rois, unsigned row, int channels) {
    const unsigned bins = rois.down.bins * rois.across.bins, bin = row % bins;
    const float* box = rois.boxes + row / bins * 5;
    image = box[0], pixel_stride = rois.position_sensitive ? channels * bins : channels;
    origin = safe_index(image, rois.images) * rois.down.size * rois.across.size * pixel_stride;
    origin += rois.position_sensitive ? channels * bin : 0;
    heights = bin_range(rois, rois.down, box[2], box[4], bin / rois.across.bins);
    widths = bin_range(rois, rois.across, box[1], box[3], bin % rois.across.bins);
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
    if (!in_range(bin.image, job.rois.images)) job.bad_index[1] = bin.image;  // The host reports it after the pass.
    Vector result = bin.area && !job.rois.position_sensitive ? MINUS_INFINITY : 0.f, argmax = bin.heights.begin * width + bin.widths.begin;
    EACH_PIXEL(bin, width) {
      Vector value = load(job.x + (bin.origin + pixel * bin.pixel_stride + channel));
      EACH_ELEMENT if (job.rois.position_sensitive) result[e] += value[e];
      else if (value[e] > result[e] || isnan(value[e])) result[e] = value[e], argmax[e] = pixel;
    }
    store(job.y + (row * job.channels + channel), job.rois.position_sensitive ? result * (1.f / max(bin.area, 1)) : result);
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
    if (job.argmax) EACH_ELEMENT atomicAdd(dx + (int(argmax[e]) * bin.pixel_stride + e), dy[e]);
    else EACH_PIXEL(bin, width) EACH_ELEMENT atomicAdd(dx + (pixel * bin.pixel_stride + e), dy[e] * (1.f / bin.area));
  }
}
