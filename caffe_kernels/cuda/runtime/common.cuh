// The macros, types and helpers of all kernels. sources.py puts generated code before this file: the constants THREADS
// (in a block) and WIDTH (of a Vector), the number type Value of the job's arrays, and a struct for each type of job.

// `KERNEL(Softmax, job) { ... }` defines SoftmaxKernel, which waits for the previous kernel and then runs the body.
#define KERNEL(Job, job) BOUNDED_KERNEL(Job, job, THREADS)
#define KERNEL_TWO_PER_SM(Job, job) BOUNDED_KERNEL(Job, job, THREADS, 2)  // limits the registers, so that two blocks fit
#define BOUNDED_KERNEL(Job, job, ...) \
  __device__ __forceinline__ void run(const Job& job); \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) Job##Kernel(const Job job) { wait_for_previous_kernel(); run(job); } \
  __device__ __forceinline__ void run(const Job& job)

#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)
#define EACH_ELEMENT UNROLLED(e, WIDTH)
// A grid-stride loop over the job's rows. It is empty if the thread's `channel` is past the last.
#define EACH_ROW(job) \
  for (unsigned row = blockIdx.y * blockDim.y + threadIdx.y; channel < job.channels && row < job.rows; row += gridDim.y * blockDim.y)
#define MINUS_INFINITY __int_as_float(0xff800000)

// From compute capability 9.0, a kernel may start while the previous one still runs (programmatic dependent launch).
// It must call this before it touches any memory that kernels write.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// WIDTH consecutive channels, which one instruction loads or stores. A scalar is broadcast to all the elements.
struct alignas(WIDTH > 1 ? 16 : 4) Vector {
  float elements[WIDTH];

  Vector() = default;
  __device__ Vector(float value) { EACH_ELEMENT elements[e] = value; }
  __device__ float& operator[](int e) { return elements[e]; }
};

#define ELEMENTWISE(symbol) \
  __device__ inline Vector operator symbol(Vector a, Vector b) { EACH_ELEMENT a[e] = a[e] symbol b[e]; return a; }
ELEMENTWISE(+)
ELEMENTWISE(-)
ELEMENTWISE(*)

__device__ inline Vector multiply_add(Vector a, Vector b, Vector c) {
  EACH_ELEMENT c[e] = fmaf(a[e], b[e], c[e]);
  return c;
}

// Unlike fmaxf and fminf, these propagate NaN.
#if __CUDA_ARCH__ >= 800
__device__ inline float max_nan(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
__device__ inline float min_nan(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#else
__device__ inline float max_nan(float a, float b) { return a > b || isnan(a) ? a : b; }
__device__ inline float min_nan(float a, float b) { return a < b || isnan(a) ? a : b; }
#endif

// Each number type in C_TYPES (sources.py) overloads the four loads and stores below. A bf16 is the upper half of a float.
using bf16 = unsigned short;

__device__ inline unsigned pack_bf16(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

__device__ inline float load_scalar(const float* source) { return *source; }
__device__ inline float load_scalar(const bf16* source) { return __uint_as_float(*source << 16); }
__device__ inline void store_scalar(float* target, float value) { *target = value; }
__device__ inline void store_scalar(bf16* target, float value) { *target = pack_bf16(value, 0); }

// A bf16 Vector as it is in memory. Converting it only on use keeps the thread from stalling at the load.
struct alignas(WIDTH > 1 ? 2 * WIDTH : 4) Bf16Vector {
  unsigned words[(WIDTH + 1) / 2];

  __device__ operator Vector() const {
    Vector floats;
    EACH_ELEMENT floats[e] = __uint_as_float(e % 2 ? words[e / 2] & 0xffff0000 : words[e / 2] << 16);
    return floats;
  }
};

__device__ inline Vector load(const float* source) { return *reinterpret_cast<const Vector*>(source); }
__device__ inline Bf16Vector load(const bf16* source) {
  return WIDTH > 1 ? *reinterpret_cast<const Bf16Vector*>(source) : Bf16Vector{{*source}};
}
using Loaded = decltype(load(static_cast<Value*>(nullptr)));  // what `load` gives for a Value*

__device__ inline void store(float* target, Vector value) { *reinterpret_cast<Vector*>(target) = value; }
__device__ inline void store(bf16* target, Vector value) {
  if (WIDTH == 1) return store_scalar(target, value[0]);
  Bf16Vector packed;
  UNROLLED(word, WIDTH / 2) packed.words[word] = pack_bf16(value[2 * word], value[2 * word + 1]);
  *reinterpret_cast<Bf16Vector*>(target) = packed;
}

// Loads from a pointer that may be null.
__device__ inline Vector load_or(const float* source, unsigned at, float absent) { return source ? load(source + at) : Vector(absent); }
__device__ inline Loaded load_or_zero(const Value* source, unsigned at) { return source ? load(source + at) : Loaded{}; }

__device__ inline unsigned operator/(unsigned count, const Divisor& divisor) {  // A Divisor (conv/jobs.py) is a precomputed reciprocal.
  return (unsigned long long)count * unsigned(divisor.multiplier) >> divisor.shift;
}

struct Range {
  int begin, end;
};

// A blob holds indices as floats, which Caffe truncates. `safe_index` gives 0 for one that is out of range.
__device__ inline bool in_range(float index, int limit) { return index > -1 && index < limit; }
__device__ inline unsigned safe_index(float index, int limit) { return in_range(index, limit) ? int(index) : 0; }

__device__ inline int first_channel() { return (blockIdx.x * blockDim.x + threadIdx.x) * WIDTH; }

// Reduces with operator+ along threadIdx.y. All the block's threads must call it, and those with y = 0 get the result.
template <class T>
__device__ T sum_over_y(T value) {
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

// An epilogue's per-channel parameters for this thread's channels, loaded once. Calling it gives (x - centre) * scale + shift.
struct ChannelAffine {
  Vector centre = 0, scale = 1, shift = 0, slopes = 1;

  __device__ ChannelAffine(const Epilogue& epilogue, int channel, int channels) {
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
  EACH_ELEMENT if (y[e] < 0) y[e] = slopes[e] == 0 ? 0 : y[e] * slopes[e];
  EACH_ELEMENT y[e] = min_nan(y[e], ceiling);
  return y;
}

__device__ inline Vector masked(Vector y, Vector mask) {
  EACH_ELEMENT if (!(mask[e] > 0)) y[e] = 0;
  return y;
}

__device__ inline Vector apply_epilogue(const Epilogue& epilogue, ChannelAffine affine, Vector x, Vector addend, Vector mask) {
  if (epilogue.adds_last) return activated(affine(x), affine.slopes, epilogue.ceiling) + addend;
  const Vector y = affine(x) + addend;
  return epilogue.mask ? masked(y, mask) : activated(y, affine.slopes, epilogue.ceiling);
}
