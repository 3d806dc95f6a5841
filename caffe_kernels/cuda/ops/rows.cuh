// Work along rows. Each has a power of two of threads, along threadIdx.x.

__device__ inline unsigned own_row() { return blockIdx.x * blockDim.y + threadIdx.y; }

// This thread's walk, which is empty past the last row.
struct Row {
  unsigned start, end;

  __device__ Row(int rows, int channels) : start(own_row() * channels + threadIdx.x), end(own_row() < rows ? (own_row() + 1) * channels : 0) {}
};

#define EACH_PLACE(row) for (unsigned at = row.start; at < row.end; at += blockDim.x)

// Every thread of a row receives the combination of all their values.
template <class T, class Combine>
__device__ T across_row(T value, Combine combine) {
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

__device__ float sum_across_row(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}
