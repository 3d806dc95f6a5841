// What becomes of a convolution's tile.

// This block's place, and where the results of this thread's two rows go: -1 past the end.
struct Corner {
  unsigned row;
  int column, targets[2];

  __device__ Corner(const Convolve& job) {
    const unsigned down = blockIdx.x / job.tiles_across;
    row = down * ROWS, column = (blockIdx.x - down * ((job.outputs + COLUMNS - 1) / COLUMNS)) * COLUMNS;
  }
  __device__ int channel(const Convolve& job) const { return blockIdx.y * job.outputs + column + RUN * seat(); }
  __device__ int place(const Convolve& job, int own_row) const { return max(targets[own_row], 0) + channel(job); }
};

// Calls visit(distance from the first, whether they exist, both rows' sums) for each WIDTH outputs of this thread.
template <class Visit>
__device__ void each_vector(const Convolve& job, const Corner& corner, Tile& tile, Visit visit) {
  const int left = job.outputs - corner.column - RUN * seat();
  UNROLLED(span, COLUMNS / SPAN) UNROLLED(piece, RUN / WIDTH) {
    auto sum = [&](int row, int lane) -> float& {
      const int own = RUN * span + WIDTH * piece + lane;
      return tile.sums[own / 2][row][own % 2];
    };
    Vector sums[2];
    UNROLLED(row, 2) EACH_LANE sums[row][lane] = sum(row, lane);
    visit(SPAN * span + WIDTH * piece, SPAN * span + WIDTH * piece < left, sums);
    UNROLLED(row, 2) EACH_LANE sum(row, lane) = sums[row][lane];
  }
}

template <class T>
__device__ Vector load_if(bool exists, const T* source) {
  return exists ? load(source) : decltype(load(source)){};
}

// With HALF it first undoes each filter's boost.
__device__ void restore_and_shift(const Convolve& job, const Corner& corner, Tile& tile) {
  if (HALF || job.epilogue.shift) each_vector(job, corner, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    const Vector restorer = HALF ? load_if(exists, job.restorers + corner.channel(job) + at) : 1;
    const Vector shift = load_if(exists && job.epilogue.shift, job.epilogue.shift + corner.channel(job) + at);
    UNROLLED(row, 2) sums[row] = multiply_add(sums[row], restorer, shift);
  });
}

__device__ void add_addend(const Convolve& job, const Corner& corner, Tile& tile) {
  if (job.epilogue.addend) each_vector(job, corner, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) sums[row] = sums[row] + load_if(exists, job.epilogue.addend + corner.place(job, row) + at);
  });
}

// Leaves the largest of each square in one of its rows, and drops the other three.
__device__ void keep_largest(Corner& corner, Tile& tile) {
  UNROLLED(panel, COLUMNS / 8) UNROLLED(i, 2) {
    const float own = larger(tile.sums[panel][0][i], tile.sums[panel][1][i]);
    tile.sums[panel][0][i] = larger(own, __shfl_xor_sync(~0u, own, 4));
  }
  corner.targets[0] = threadIdx.x & 4 ? -1 : corner.targets[0], corner.targets[1] = -1;
}

__device__ void activate(const Convolve& job, const Corner& corner, Tile& tile) {
  const Epilogue& epilogue = job.epilogue;
  if (epilogue.mask) each_vector(job, corner, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) sums[row] = masked(sums[row], load_if(exists, epilogue.mask + corner.place(job, row) + at));
  });
  if (epilogue.slope == 0 && !epilogue.slopes && isinf(epilogue.ceiling)) {
    UNROLLED(panel, COLUMNS / 8) UNROLLED(row, 2) UNROLLED(i, 2) tile.sums[panel][row][i] = larger(tile.sums[panel][row][i], 0);
  } else if (epilogue.slope != 1) {
    each_vector(job, corner, tile, [&](int at, bool exists, Vector (&sums)[2]) {
      const Vector slopes = epilogue.slopes ? load_if(exists, epilogue.slopes + corner.channel(job) + at) : epilogue.slope;
      UNROLLED(row, 2) sums[row] = activated(sums[row], slopes, epilogue.ceiling);
    });
  }
}

__device__ void store_tile(const Convolve& job, const Corner& corner, Tile& tile) {
  each_vector(job, corner, tile, [&](int at, bool exists, Vector (&sums)[2]) {
    UNROLLED(row, 2) if (exists && corner.targets[row] >= 0) store(job.y + corner.place(job, row) + at, sums[row]);
  });
}

// Of the warps that share some rows, the last to finish adds up all their sums, always in the same order.
__device__ bool collect_parts(const Convolve& job, const Corner& corner, Tile& tile) {
  const unsigned index = blockIdx.y * gridDim.x + blockIdx.x;
  const bool exists = corner.targets[0] >= 0;
  constexpr int PART = COLUMNS / 8 * BLOCK;
  float4* parts = reinterpret_cast<float4*>(job.partials) + (size_t)index * gridDim.z * PART + threadIdx.x;
  if (exists) UNROLLED(panel, COLUMNS / 8) {
    auto& sums = tile.sums[panel];
    __stcg(parts + blockIdx.z * PART + panel * BLOCK, float4{sums[0][0], sums[0][1], sums[1][0], sums[1][1]});
  }
  __syncwarp();
  unsigned earlier = 0, *arrivals = job.arrivals + (index * BLOCK + threadIdx.x) / 32;
  if (exists && threadIdx.x % 32 == 0)
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(arrivals), "r"(gridDim.z - 1) : "memory");
  __syncwarp();
  if (__shfl_sync(~0u, earlier, 0) != gridDim.z - 1 || !exists) return false;
  tile = {};
#pragma unroll(COLUMNS > 64 ? 1 : 128 / COLUMNS)
  for (int part = 0; part < gridDim.z; ++part) UNROLLED(panel, COLUMNS / 8) {
    const float4 term = __ldcg(parts + part * PART + panel * BLOCK);
    auto& sums = tile.sums[panel];
    sums[0][0] += term.x, sums[0][1] += term.y, sums[1][0] += term.z, sums[1][1] += term.w;
  }
  return true;
}

__device__ void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

// Sends for a small product's filters, of which the block reads BYTES at each step.
template <int BYTES>
__device__ void prefetch_filters(const Convolve& job, Steps steps, const void* filters, int step_bytes) {
  constexpr int LINES = BYTES / 128;
  if (gridDim.x * gridDim.z > 1024 || blockIdx.x * COLUMNS >= job.outputs || (size_t)job.steps * step_bytes > 16 << 20) return;
  for (int line = threadIdx.x; line < (steps.end - steps.first) * LINES; line += BLOCK)
    prefetch(static_cast<const char*>(filters) + (steps.first + line / LINES) * step_bytes + line % LINES * 128);
}

// Sends for what the epilogue of a short sum will read. Each seat asks for one line.
__device__ void prefetch_tile(const Convolve& job, const Corner& corner, const Value* array) {
  const int skipped = 128 / sizeof(Value) * seat();
  if (array && job.steps <= 16 && skipped < min(COLUMNS, job.outputs - corner.column))
    UNROLLED(row, 2) prefetch(array + corner.place(job, row) - RUN * seat() + skipped);
}
