// Convolution with one filter for each channel. A thread works on a patch of pixels. The window's sizes are constants,
// so that the compiler sees which loads those have in common.

// With BACKWARD it is the gradient by the data, and a patch's sides are multiples of the strides.
template <int STRIDE, int PAD, int DILATION>
struct Side {
  static __device__ bool meets(int pixel, int tap) { return !BACKWARD || (pixel + PAD - tap * DILATION) % STRIDE == 0; }
  static __device__ int source(unsigned corner, int pixel, int tap) {
    return BACKWARD ? corner / STRIDE + (pixel + PAD - tap * DILATION) / STRIDE : corner * STRIDE + (pixel * STRIDE + tap * DILATION - PAD);
  }
};
using Down = Side<STRIDE_H, PAD_H, DILATION_H>;
using Across = Side<STRIDE_W, PAD_W, DILATION_W>;

#define EACH_PIXEL UNROLLED(i, PATCH_H) UNROLLED(j, PATCH_W)
#define EACH_TAP UNROLLED(r, KERNEL_H) UNROLLED(s, KERNEL_W)

// A pixel of a job's images. One outside them stands for the nearest inside, so that it can be read regardless.
struct Pixel {
  unsigned at;
  bool exists;

  __device__ Pixel(Area area, unsigned image, int h, int w, int channel, int channels) {
    auto nearest = [](int position, int size) { return max(min(position, size - 1), 0); };
    at = ((image * area.height + nearest(h, area.height)) * area.width * channels + channel) + nearest(w, area.width) * channels;
    exists = unsigned(h) < area.height && unsigned(w) < area.width;
  }
};

template <class Job>
struct Patch {
  const Job& job;
  int channel;
  unsigned image, h, w;

  __device__ Patch(const Job& job, unsigned row, int channel) : job(job), channel(channel) {
    const Patches& patches = job.patches;
    const unsigned line = row / patches.line;
    image = line / patches.image;
    h = (line - image * ((patches.made.height + PATCH_H - 1) / PATCH_H)) * PATCH_H;
    w = (row - line * ((patches.made.width + PATCH_W - 1) / PATCH_W)) * PATCH_W;
  }

  __device__ Pixel pixel(int i, int j) const { return {job.patches.made, image, int(h + i), int(w + j), channel, job.channels}; }

  // What tap (r, s) of pixel (i, j) reads. A PROLOGUE ends in a ReLU.
  __device__ Vector tapped(int i, int j, int r, int s, Rescaler prologue) const {
    const Pixel source(job.patches.read, image, Down::source(h, i, r), Across::source(w, j, s), channel, job.channels);
    const Loaded loaded = load(job.x + source.at);
    if (!PROLOGUE) return source.exists ? loaded : Loaded{};
    Vector x = prologue(loaded);
    EACH_LANE x[lane] = smaller(larger(x[lane], 0), source.exists ? job.prologue.ceiling : 0);
    return x;
  }
};
