// Softmax kernels. Each row has a power of two of threads, along threadIdx.x.

struct Row {
  unsigned start, end;  // of this thread's walk, which is empty past the last row

  __device__ Row(int rows, int channels) {
    const unsigned row = blockIdx.x * blockDim.y + threadIdx.y;
    start = row * channels + threadIdx.x;
    end = row < rows ? (row + 1) * channels : 0;
  }
};

#define EACH_PLACE(row) for (unsigned at = row.start; at < row.end; at += blockDim.x)

// Every thread of a row receives the combination of all their values.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
  __shared__ float cells[THREADS];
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

KERNEL softmax(const Softmax job) {
  await_previous();
  const Row row(job.rows, job.channels);
  float largest = MINUS_INFINITY, total = 0;
  EACH_PLACE(row) largest = fmaxf(largest, job.x[at]);
  largest = across_row(largest, [](float a, float b) { return fmaxf(a, b); });
  EACH_PLACE(row) total += expf(job.x[at] - largest);
  total = sum_across_row(total);
  EACH_PLACE(row) job.y[at] = expf(job.x[at] - largest) / total;
}

KERNEL softmax_gradient(const SoftmaxGradient job) {
  await_previous();
  const Row row(job.rows, job.channels);
  float expected = 0;
  EACH_PLACE(row) expected += job.y[at] * job.dy[at];
  expected = sum_across_row(expected);
  EACH_PLACE(row) job.dx[at] = job.y[at] * (job.dy[at] - expected);
}
