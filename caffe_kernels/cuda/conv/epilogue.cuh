// The epilogue of convolve.cu: the split-K reduction, bias, addend, activation and pooling of a tile, and its store.

// The first row and column of this block's tile, and the offsets in y of this thread's two rows, or -1 past the last row.
struct TileOrigin {
  unsigned row;
  int column, targets[2];

  __device__ TileOrigin(const Convolve& job) {
    const unsigned down = blockIdx.x / job.tiles_across;
    row = down * TILE_M, column = (blockIdx.x - down * ((job.outputs + TILE_N - 1) / TILE_N)) * TILE_N;
  }
  __device__ int channel(const Convolve& job) const { return blockIdx.y * job.outputs + column + THREAD_COLUMNS * quad_lane(); }
  __device__ int offset(const Convolve& job, int which) const { return max(targets[which], 0) + channel(job); }
};

// Calls visit(offset from the thread's first channel, whether in range, both rows' sums) for each Vector of this thread.
template <class Visit>
__device__ void each_vector(const Convolve& job, const TileOrigin& origin, Accumulators& acc, Visit visit) {
  const int remaining = job.outputs - origin.column - THREAD_COLUMNS * quad_lane();
  UNROLLED(run, TILE_N / INTERLEAVE) UNROLLED(vector, THREAD_COLUMNS / WIDTH) {
    auto sum = [&](int row, int e) -> float& {
      const int index = THREAD_COLUMNS * run + WIDTH * vector + e;
      return acc.sums[index / 2][row][index % 2];
    };
    Vector sums[2];
    UNROLLED(row, 2) EACH_ELEMENT sums[row][e] = sum(row, e);
    visit(INTERLEAVE * run + WIDTH * vector, INTERLEAVE * run + WIDTH * vector < remaining, sums);
    UNROLLED(row, 2) EACH_ELEMENT sum(row, e) = sums[row][e];
  }
}

template <class T>
__device__ Vector load_if(bool exists, const T* source) {
  return exists ? load(source) : decltype(load(source)){};
}

// Adds the epilogue's shift (the bias). With FP16, it first undoes each filter's scale.
__device__ void descale_and_shift(const Convolve& job, const TileOrigin& origin, Accumulators& acc) {
  if (FP16 || job.epilogue.shift) each_vector(job, origin, acc, [&](int at, bool exists, Vector (&sums)[2]) {
    const Vector descale = FP16 ? load_if(exists, job.descales + origin.channel(job) + at) : 1;
    const Vector shift = load_if(exists && job.epilogue.shift, job.epilogue.shift + origin.channel(job) + at);
    UNROLLED(row, 2) sums[row] = multiply_add(sums[row], descale, shift);
  });
}

__device__ void add_addend(const Convolve& job, const TileOrigin& origin, Accumulators& acc) {
  if (job.epilogue.addend) each_vector(job, origin, acc, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) sums[row] = sums[row] + load_if(exists, job.epilogue.addend + origin.offset(job, row) + at);
  });
}

// Leaves the maximum of each 2x2 pooling window in one of its four rows, and keeps the other three from being stored.
__device__ void max_pool(TileOrigin& origin, Accumulators& acc) {
  UNROLLED(panel, TILE_N / 8) UNROLLED(i, 2) {
    const float largest = max_nan(acc.sums[panel][0][i], acc.sums[panel][1][i]);
    acc.sums[panel][0][i] = max_nan(largest, __shfl_xor_sync(~0u, largest, 4));
  }
  origin.targets[0] = threadIdx.x & 4 ? -1 : origin.targets[0], origin.targets[1] = -1;
}

__device__ void activate(const Convolve& job, const TileOrigin& origin, Accumulators& acc) {
  const Epilogue& epilogue = job.epilogue;
  if (epilogue.mask) each_vector(job, origin, acc, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) sums[row] = masked(sums[row], load_if(exists, epilogue.mask + origin.offset(job, row) + at));
  });
  if (epilogue.slope == 0 && !epilogue.slopes && isinf(epilogue.ceiling)) {
    UNROLLED(panel, TILE_N / 8) UNROLLED(row, 2) UNROLLED(i, 2) acc.sums[panel][row][i] = max_nan(acc.sums[panel][row][i], 0);
  } else if (epilogue.slope != 1) {
    each_vector(job, origin, acc, [&](int at, bool exists, Vector (&sums)[2]) {
      const Vector slopes = epilogue.slopes ? load_if(exists, epilogue.slopes + origin.channel(job) + at) : epilogue.slope;
      UNROLLED(row, 2) sums[row] = activated(sums[row], slopes, epilogue.ceiling);
    });
  }
}

__device__ void store_tile(const Convolve& job, const TileOrigin& origin, Accumulators& acc) {
  each_vector(job, origin, acc, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) if (exists && origin.targets[row] >= 0) store(job.y + origin.offset(job, row) + at, sums[row]);
  });
}

// Each split stores its sums. The last warp to arrive adds up all splits, in a fixed order, and alone returns true.
__device__ bool reduce_split_k(const Convolve& job, const TileOrigin& origin, Accumulators& acc) {
  const unsigned index = blockIdx.y * gridDim.x + blockIdx.x;
  const bool exists = origin.targets[0] >= 0;
  constexpr int SPLIT_SIZE = TILE_N / 8 * BLOCK_THREADS;
  float4* splits = reinterpret_cast<float4*>(job.partials) + (size_t)index * gridDim.z * SPLIT_SIZE + threadIdx.x;
  if (exists) UNROLLED(panel, TILE_N / 8) {
    auto& sums = acc.sums[panel];
    __stcg(splits + blockIdx.z * SPLIT_SIZE + panel * BLOCK_THREADS, float4{sums[0][0], sums[0][1], sums[1][0], sums[1][1]});
  }
  __syncwarp();
  unsigned earlier = 0, *arrivals = job.arrivals + (index * BLOCK_THREADS + threadIdx.x) / 32;
  if (exists && threadIdx.x % 32 == 0)
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(arrivals), "r"(gridDim.z - 1) : "memory");
  __syncwarp();
  if (__shfl_sync(~0u, earlier, 0) != gridDim.z - 1 || !exists) return false;
  acc = {};
#pragma unroll(TILE_N > 64 ? 1 : 128 / TILE_N)
  for (int split = 0; split < gridDim.z; ++split) UNROLLED(panel, TILE_N / 8) {
    const float4 partial = __ldcg(splits + split * SPLIT_SIZE + panel * BLOCK_THREADS);
    auto& sums = acc.sums[panel];
    sums[0][0] += partial.x, sums[0][1] += partial.y, sums[1][0] += partial.z, sums[1][1] += partial.w;
  }
  return true;
}

__device__ void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

// Prefetches the filters into L2, if the GEMM is small. The block reads BYTES of them for each k-tile.
template <int BYTES>
__device__ void prefetch_filters(const Convolve& job, KRange k_tiles, const void* filters, int k_tile_bytes) {
  constexpr int LINES = BYTES / 128;
  if (gridDim.x * gridDim.z > 1024 || blockIdx.x * TILE_N >= job.outputs || (size_t)job.k_tiles * k_tile_bytes > 16 << 20) return;
  for (int line = threadIdx.x; line < (k_tiles.end - k_tiles.first) * LINES; line += BLOCK_THREADS)
    prefetch(static_cast<const char*>(filters) + (k_tiles.first + line / LINES) * k_tile_bytes + line % LINES * 128);
}

// Prefetches an array that the epilogue reads into L2, if K is short. Each lane of a quad asks for one cache line.
__device__ void prefetch_tile(const Convolve& job, const TileOrigin& origin, const Value* array) {
  const int skipped = 128 / sizeof(Value) * quad_lane();
  if (array && job.k_tiles <= 16 && skipped < min(TILE_N, job.outputs - origin.column))
    UNROLLED(row, 2) prefetch(array + origin.offset(job, row) - THREAD_COLUMNS * quad_lane() + skipped);
}
