// What every kernel is written with. The constants, WIDTH among them, and the jobs' structs come first.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)
#define EACH_LANE UNROLLED(lane, WIDTH)
// The rows of this thread, if its first channel exists.
#define EACH_ROW(job) \
  for (unsigned row = blockIdx.y * blockDim.y + threadIdx.y; channel < job.channels && row < job.rows; row += gridDim.y * blockDim.y)

#define MINUS_INFINITY __int_as_float(0xff800000)

constexpr int THREADS = 256;

// On newer cards a kernel starts while the one before it still runs. Each must call this before it touches
// anything that kernels write.
__device__ inline void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// WIDTH neighbouring channels, moved with one instruction. A number converts to the same in every lane.
struct alignas(4 * WIDTH) Vector {
  float lanes[WIDTH];

  Vector() = default;
  __device__ Vector(float value) { EACH_LANE lanes[lane] = value; }
  __device__ float& operator[](int lane) { return lanes[lane]; }
};

#define LANEWISE(symbol) \
  __device__ inline Vector operator symbol(Vector a, Vector b) { EACH_LANE a[lane] = a[lane] symbol b[lane]; return a; }
LANEWISE(+)
LANEWISE(-)
LANEWISE(*)

__device__ inline Vector multiply_add(Vector a, Vector b, Vector c) {
  EACH_LANE c[lane] = fmaf(a[lane], b[lane], c[lane]);
  return c;
}

__device__ inline Vector load(const float* source) { return *reinterpret_cast<const Vector*>(source); }
__device__ inline void store(float* target, Vector value) { *reinterpret_cast<Vector*>(target) = value; }

// For a pointer that may be null.
__device__ inline Vector load_or(const float* source, unsigned at, float absent) {
  return source ? load(source + at) : Vector(absent);
}

__device__ inline int first_channel() { return (blockIdx.x * blockDim.x + threadIdx.x) * WIDTH; }

// The sum over threadIdx.y, valid where that is 0. Every thread of the block must call it.
template <class T>
__device__ T sum_down(T value) {
  __shared__ T cells[THREADS];
  T* own = cells + threadIdx.y * blockDim.x + threadIdx.x;
  for (int count = blockDim.y; count > 1; count = (count + 1) / 2) {
    *own = value;
    __syncthreads();
    if (threadIdx.y < count / 2) value = value + own[(count + 1) / 2 * blockDim.x];
    __syncthreads();
  }
  return value;
}

// An epilogue's numbers for this thread's channels, read once.
struct Rescaler {
  Vector centre = 0, scale = 1, shift = 0, slopes = 1;

  __device__ Rescaler(const Epilogue& epilogue, int channel, int channels) {
    if (channel >= channels) return;
    centre = load_or(epilogue.centre, channel, 0);
    scale = load_or(epilogue.scale, channel, 1);
    shift = load_or(epilogue.shift, channel, 0);
    slopes = load_or(epilogue.slopes, channel, epilogue.slope);
  }
  __device__ Vector operator()(Vector x) const { return multiply_add(x - centre, scale, shift); }
};

__device__ inline Vector activated(Vector y, Vector slopes, float ceiling) {
  // Adding zero turns -0 into the 0 that Caffe gives.
  EACH_LANE y[lane] = y[lane] < 0 ? fmaf(y[lane], slopes[lane], 0.f) : y[lane];
  EACH_LANE y[lane] = y[lane] > ceiling ? ceiling : y[lane];
  return y;
}

__device__ inline Vector masked(Vector y, Vector mask) {
  EACH_LANE if (!(mask[lane] > 0)) y[lane] = 0;
  return y;
}

__device__ inline Vector finished(const Epilogue& epilogue, Rescaler rescale, Vector x, unsigned at) {
  const Vector y = rescale(x) + load_or(epilogue.addend, at, 0);
  return epilogue.mask ? masked(y, load(epilogue.mask + at)) : activated(y, rescale.slopes, epilogue.ceiling);
}
