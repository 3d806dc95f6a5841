// What every kernel is written with. The constants, WIDTH among them, the type Value and the jobs' structs come first.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define HEAVY_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 2)  // Two blocks must fit on a processor.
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
struct alignas(WIDTH > 1 ? 16 : 4) Vector {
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

// Unlike fmaxf and fminf, these pass on a NaN.
#if __CUDA_ARCH__ >= 800
__device__ inline float larger(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
__device__ inline float smaller(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#else
__device__ inline float larger(float a, float b) { return a > b || isnan(a) ? a : b; }
__device__ inline float smaller(float a, float b) { return a < b || isnan(a) ? a : b; }
#endif

// Bfloat16 is the upper half of a float32.
using Narrow = unsigned short;

__device__ inline unsigned narrowed(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

__device__ inline float get(const float* source) { return *source; }
__device__ inline float get(const Narrow* source) { return __uint_as_float(*source << 16); }
__device__ inline void set(float* target, float value) { *target = value; }
__device__ inline void set(Narrow* target, float value) { *target = narrowed(value, 0); }

// A Vector as it lies in memory. It is widened only where it is used, so that nothing waits for it before.
struct alignas(WIDTH > 1 ? 2 * WIDTH : 4) NarrowVector {
  unsigned words[(WIDTH + 1) / 2];

  __device__ operator Vector() const {
    Vector wide;
    EACH_LANE wide[lane] = __uint_as_float(lane % 2 ? words[lane / 2] & 0xffff0000 : words[lane / 2] << 16);
    return wide;
  }
};

__device__ inline Vector load(const float* source) { return *reinterpret_cast<const Vector*>(source); }
__device__ inline NarrowVector load(const Narrow* source) {
  return WIDTH > 1 ? *reinterpret_cast<const NarrowVector*>(source) : NarrowVector{{*source}};
}
using Loaded = decltype(load(static_cast<Value*>(nullptr)));

__device__ inline void store(float* target, Vector value) { *reinterpret_cast<Vector*>(target) = value; }
__device__ inline void store(Narrow* target, Vector value) {
  if (WIDTH == 1) return set(target, value[0]);
  NarrowVector narrow;
  UNROLLED(word, WIDTH / 2) narrow.words[word] = narrowed(value[2 * word], value[2 * word + 1]);
  *reinterpret_cast<NarrowVector*>(target) = narrow;
}

// For a pointer that may be null.
__device__ inline Vector load_or(const float* source, unsigned at, float absent) { return source ? load(source + at) : Vector(absent); }
__device__ inline Loaded load_or_zero(const Value* source, unsigned at) { return source ? load(source + at) : Loaded{}; }

__device__ inline unsigned operator/(unsigned count, const Divisor& divisor) {
  return (unsigned long long)count * unsigned(divisor.multiplier) >> divisor.shift;
}

struct Range {
  int begin, end;
};

// An index from a blob is truncated, as in Caffe. One that is out of range counts as 0, so that following it is safe.
__device__ inline bool is_inside(float index, int limit) { return index > -1 && index < limit; }
__device__ inline unsigned inside(float index, int limit) { return is_inside(index, limit) ? int(index) : 0; }

__device__ inline int first_channel() { return (blockIdx.x * blockDim.x + threadIdx.x) * WIDTH; }

// The sum over threadIdx.y, valid where that is 0. Every thread of the block must call it.
template <class T>
__device__ T sum_down(T value) {
  __shared__ T cells[THREADS];
  T* own = cells + threadIdx.y * blockDim.x + threadIdx.x;
  *own = value;
  __syncthreads();
  for (int count = blockDim.y; count > 1; count = (count + 1) / 2) {
    if (threadIdx.y < count / 2) *own = value = value + own[(count + 1) / 2 * blockDim.x];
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
  // A slope of 0 gives 0 for -inf too.
  EACH_LANE if (y[lane] < 0) y[lane] = slopes[lane] == 0 ? 0 : y[lane] * slopes[lane];
  EACH_LANE y[lane] = smaller(y[lane], ceiling);
  return y;
}

__device__ inline Vector masked(Vector y, Vector mask) {
  EACH_LANE if (!(mask[lane] > 0)) y[lane] = 0;
  return y;
}

__device__ inline Vector finished(const Epilogue& epilogue, Rescaler rescale, Vector x, Vector addend, Vector mask) {
  if (epilogue.adds_last) return activated(rescale(x), rescale.slopes, epilogue.ceiling) + addend;
  const Vector y = rescale(x) + addend;
  return epilogue.mask ? masked(y, mask) : activated(y, rescale.slopes, epilogue.ceiling);
}
