// Helpers for kernels that reduce along rows (`along_rows` in grids.py). The threads along x, a power of two, share a row.

__device__ inline unsigned thread_row() { return blockIdx.x * blockDim.y + threadIdx.y; }

// The offsets that this thread visits, in steps of blockDim.x. There are none past the last row.
struct Row {
  unsigned start, end;

  __device__ Row(int rows, int channels) : start(thread_row() * channels + threadIdx.x), end(thread_row() < rows ? (thread_row() + 1) * channels : 0) {}
};

#define EACH_COLUMN(row) for (unsigned at = row.start; at < row.end; at += blockDim.x)

// An all-reduce over the threads of a row: through shared memory between warps, and then by shuffles.
template <class T, class Combine>
__device__ T reduce_row(T value, Combine combine) {
  __shared__ T cells[THREADS];
  const int own = threadIdx.y * blockDim.x + threadIdx.x;
  for (int distance = blockDim.x / 2; distance >= 32; distance /= 2) {
    cells[own] = value;
    __syncthreads();
    value = combine(value, cells[own ^ distance]);
    __syncthreads();
  }
  for (int distance = min(blockDim.x / 2, 16u); distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

__device__ float sum_row(float value) {
  return reduce_row(value, [](float a, float b) { return a + b; });
}
