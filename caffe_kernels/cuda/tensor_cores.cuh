// Matrix products on tensor cores, for compute capability 8.0 and up.
//
// Constants: a block has TEAMS teams of four warps, and each team makes 64 rows by COLUMNS. A factor is rounded to
// float16 if HALF and else to bfloat16; with two TERMS, what the rounding lost is a second such number.
// The left factor goes from memory to registers, and the right one through shared memory.

constexpr int BLOCK = 128 * TEAMS, ROWS = 64 * TEAMS;
constexpr int STEP = 32;  // terms of the sum at a time

#define TENSOR_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK, (COLUMNS > 32 ? 4 : 6) / TEAMS)

// Two neighbours along the sum.
struct Pair {
  unsigned terms[TERMS];

  Pair() = default;
  __device__ Pair(float first, float second) {
    UNROLLED(term, TERMS) {
      if (HALF) {
        asm("{.reg .f16 a, b; .reg .f32 c, d; cvt.rn.f16x2.f32 %0, %2, %1; mov.b32 {a, b}, %0;"
            "cvt.f32.f16 c, a; cvt.f32.f16 d, b; sub.f32 %1, %1, c; sub.f32 %2, %2, d;}"
            : "=r"(terms[term]), "+f"(first), "+f"(second));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(terms[term]) : "f"(second), "f"(first));
        first -= __uint_as_float(terms[term] << 16);
        second -= __uint_as_float(terms[term] & 0xffff0000);
      }
    }
  }
};

// Float16 has three bits more than bfloat16, but little range. So each row and each column is multiplied by the power
// of two that brings its largest value near 2^8, and the sums are divided by those again.
constexpr float LARGEST_BOOST = 0x1p100f;

__device__ inline float boost_for(float largest) {
  return __uint_as_float(min(2 * 127 + 8 - (__float_as_uint(largest) >> 23), 127 + 100u) << 23);
}

__device__ inline float inverse(float boost) { return __uint_as_float((2 * 127 << 23) - __float_as_uint(boost)); }

// One step of eight columns of the right factor. Each cell is a quarter of one column's step.
struct Panel {
  uint4 cells[TERMS][4][8];

  __device__ void set(int quarter, int column, const float (&values)[8]) {
    const Pair a(values[0], values[1]), b(values[2], values[3]), c(values[4], values[5]), d(values[6], values[7]);
    UNROLLED(term, TERMS) cells[term][quarter][column] = {a.terms[term], b.terms[term], c.terms[term], d.terms[term]};
  }
};

// A thread is one of four that share two rows, 8 apart. Of each quarter of a step it has the pair at its seat.
__device__ inline int first_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }
__device__ inline int seat() { return threadIdx.x % 4; }
using Left = Pair[4][2];

__device__ inline unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A barrier after which the tensor cores see what the block wrote to shared memory.
__device__ inline void share_panels() {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

struct Tile {
  float sums[COLUMNS / 8][2][2];  // for each panel: this thread's two rows, by the two columns at its seat

  // The product of the two small terms is below the rounding of each, and is left out.
  __device__ void add(const Left& left, const Panel* right) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("wgmma.fence.sync.aligned;" : EACH_SUM::"memory");
#endif
    UNROLLED(half, 2) UNROLLED(a, TERMS) UNROLLED(b, TERMS - a) {
      const Pair(*pairs)[2] = left + 2 * half;
      const uint4 fragment = {pairs[0][0].terms[a], pairs[0][1].terms[a], pairs[1][0].terms[a], pairs[1][1].terms[a]};
      multiply(fragment, right->cells[b][2 * half]);
    }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : EACH_SUM::"memory");
#endif
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __device__ void multiply(uint4 a, const uint4* cells) {
    // In units of 16 bytes: the start, the distance to the next quarter, and that to the next panel.
    const unsigned long long b = (shared_address(cells) & 0x3ffff) >> 4 | 8ull << 16 | (sizeof(Panel) / 16ull) << 32;
    asm volatile(TEAM_PRODUCT : EACH_SUM : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b));
  }
#else
  __device__ void multiply(uint4 a, const uint4* cells) {
    UNROLLED(panel, COLUMNS / 8) {
      const unsigned* b = reinterpret_cast<const unsigned*>(cells) + panel * sizeof(Panel) / 4 + threadIdx.x % 32;
      asm("mma.sync.aligned.m16n8k16.row.col" TYPES ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
          : "+f"(sums[panel][0][0]), "+f"(sums[panel][0][1]), "+f"(sums[panel][1][0]), "+f"(sums[panel][1][1])
          : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b[0]), "r"(b[32]));
    }
  }
#endif
};

__device__ inline unsigned operator/(unsigned count, const Divisor& divisor) {
  return (unsigned long long)count * unsigned(divisor.multiplier) >> divisor.shift;
}

// Where one point of a sweep starts to read, and which taps fall outside the image: a bit for each row of taps,
// and from bit 16 on one for each column. A point past the end is outside for all.
struct alignas(8) Point {
  int offset;
  unsigned outside;

  // A tap is an offset, and its two bits.
  __device__ float4 read(const float* x, int2 tap) const {
    float4 quad = {};  // The compiler would branch around each load.
    asm volatile("{.reg .pred p; setp.eq.u32 p, %5, 0; @p ld.global.v4.f32 {%0, %1, %2, %3}, [%4];}"
                 : "+f"(quad.x), "+f"(quad.y), "+f"(quad.z), "+f"(quad.w) : "l"(x + (offset + tap.x)), "r"(outside & tap.y));
    return quad;
  }
};

__device__ inline unsigned taps_outside(const Axis& axis, int start) {
  unsigned bits = 1 << 15;
#pragma unroll 1
  for (int tap = 0; tap < axis.taps; ++tap) bits |= (unsigned(start + tap * axis.step) >= axis.extent) << tap;
  return bits;
}

// `target` receives the offset of the point's result, or -1 past the end.
__device__ inline Point locate(const Walk& walk, unsigned point, int depth, int& target) {
  const Axis &down = walk.sweep.down, &across = walk.sweep.across;
  const unsigned line = point / walk.line, image = line / walk.image;
  const unsigned i = line - image * down.points, j = point - line * across.points;
  const int h = down.origin + i * down.stride, w = across.origin + j * across.stride;
  const bool exists = image < walk.sweep.images;
  target = exists ? image * walk.sweep.image_step + i * down.target_step + j * across.target_step : -1;
  const int offset = ((image * down.extent + h) * across.extent + w) * walk.sweep.channels + blockIdx.y * depth;
  return {offset, exists ? taps_outside(down, h) | taps_outside(across, w) << 16 : ~0u};
}

// This block's share of some steps.
struct Steps {
  int first, end;

  __device__ Steps(int count, int share) : first(min(share * int(blockIdx.z), count)), end(min(first + share, count)) {}
};
