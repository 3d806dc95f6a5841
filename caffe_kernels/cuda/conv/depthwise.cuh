// Addressing for the depthwise kernels, in which a thread computes a patch of PATCH_H x PATCH_W output pixels. The filter's
// geometry is compile-time constant (DepthwiseConstants in depthwise.py), so the compiler merges loads that pixels share.

// Along one axis: whether a tap of the filter contributes to a pixel of the patch, and which input position it reads.
// BACKWARD is the data gradient, for which a patch's sides are multiples of the strides.
template <int STRIDE, int PAD, int DILATION>
struct FilterAxis {
  static __device__ bool contributes(int pixel, int tap) { return !BACKWARD || (pixel + PAD - tap * DILATION) % STRIDE == 0; }
  static __device__ int source(unsigned origin, int pixel, int tap) {
    return BACKWARD ? origin / STRIDE + (pixel + PAD - tap * DILATION) / STRIDE : origin * STRIDE + (pixel * STRIDE + tap * DILATION - PAD);
  }
};
using Down = FilterAxis<STRIDE_H, PAD_H, DILATION_H>;
using Across = FilterAxis<STRIDE_W, PAD_W, DILATION_W>;

#define EACH_PIXEL UNROLLED(i, PATCH_H) UNROLLED(j, PATCH_W)
#define EACH_TAP UNROLLED(r, KERNEL_H) UNROLLED(s, KERNEL_W)

// A pixel's offset. One outside the image is clamped to the edge, so that it can be loaded without a branch.
struct Pixel {
  unsigned at;
  bool exists;

  __device__ Pixel(ImageSize image_size, unsigned image, int h, int w, int channel, int channels) {
    auto nearest = [](int position, int size) { return max(min(position, size - 1), 0); };
    at = ((image * image_size.height + nearest(h, image_size.height)) * image_size.width * channels + channel) + nearest(w, image_size.width) * channels;
    exists = unsigned(h) < image_size.height && unsigned(w) < image_size.width;
  }
};

template <class Job>
struct Patch {
  const Job& job;
  int channel;
  unsigned image, h, w;

  __device__ Patch(const Job& job, unsigned row, int channel) : job(job), channel(channel) {
    const Patches& patches = job.patches;
    const unsigned line = row / patches.across;
    image = line / patches.down;
    h = (line - image * ((patches.output.height + PATCH_H - 1) / PATCH_H)) * PATCH_H;
    w = (row - line * ((patches.output.width + PATCH_W - 1) / PATCH_W)) * PATCH_W;
  }

  __device__ Pixel pixel(int i, int j) const { return {job.patches.output, image, int(h + i), int(w + j), channel, job.channels}; }

  // The input for tap (r, s) of pixel (i, j), or zero in the padding. A prologue is a fused BatchNorm and ReLU.
  __device__ Vector input(int i, int j, int r, int s, ChannelAffine prologue) const {
    const Pixel source(job.patches.input, image, Down::source(h, i, r), Across::source(w, j, s), channel, job.channels);
    const Loaded loaded = load(job.x + source.at);
    if (!HAS_PROLOGUE) return source.exists ? loaded : Loaded{};
    Vector x = prologue(loaded);
    EACH_ELEMENT x[e] = min_nan(max_nan(x[e], 0), source.exists ? job.prologue.ceiling : 0);
    return x;
  }
};
