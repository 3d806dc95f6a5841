// Filters as the right factor of `convolve`.
#include "tiles.cuh"
#include "panels.cuh"

// Eight terms of a column, times its scale. The i-th is the weight at sources[order(i)].
template <class Order>
__device__ void gather(const PackFilters& job, int column, Order order, float (&values)[8]) {
  const FilterView& filters = job.filters;
  const int output = in_memory(column), group = blockIdx.z;
  const float* filter = filters.weights + group * filters.group_step + output * filters.output_step;
  const float scale = job.scale && output < filters.outputs ? job.scale[group * filters.outputs + output] : 1;
  UNROLLED(i, 8) {
    const int source = job.sources[order(i)];
    values[i] = source >= 0 && output < filters.outputs ? filter[source] * scale : 0;
  }
}

// A block packs one step of SPAN columns.
KERNEL pack_filters(const PackFilters job) {
  await_previous();
  const size_t first = (((size_t)blockIdx.z * gridDim.x + blockIdx.x) * gridDim.y + blockIdx.y) * SPAN;
  float values[8];
  if (NARROW) {
    gather(job, blockIdx.y * SPAN + threadIdx.x / 8, [](int i) { return blockIdx.x * STEP + threadIdx.x % 8 * 8 + i; }, values);
    unsigned words[4];
    UNROLLED(word, 4) words[word] = narrowed(values[2 * word], values[2 * word + 1]);
    reinterpret_cast<uint4*>(job.packed)[first * 8 + threadIdx.x] = {words[0], words[1], words[2], words[3]};
  } else {
    // A thread of `convolve` reads four neighbouring channels at once, so its terms are shuffled as its outputs are.
    const int column = threadIdx.x % SPAN, quarter = threadIdx.x / SPAN;
    gather(job, blockIdx.y * SPAN + column, [&](int i) { return blockIdx.x * STEP + in_memory(8 * quarter + i); }, values);
    reinterpret_cast<Panel*>(job.packed)[(first + column) / 8].set(quarter, column % 8, values);
  }
}

KERNEL fit_filters(const FitFilters job) {
  __shared__ unsigned largest;
  if (threadIdx.y == 0) largest = 0;
  __syncthreads();
  await_previous();
  const FilterView& filters = job.filters;
  const int channel = blockIdx.y * filters.outputs + blockIdx.x;
  const float* filter = filters.weights + blockIdx.y * filters.group_step + blockIdx.x * filters.output_step;
  const float scale = job.scale ? job.scale[channel] : 1;
  float own = 0;
#pragma unroll 4
  for (int term = threadIdx.y; term < job.terms; term += blockDim.y) own = fmaxf(own, fabsf(filter[job.sources[term]] * scale));
  atomicMax(&largest, __reduce_max_sync(~0u, __float_as_uint(own)));
  __syncthreads();
  if (threadIdx.y > 0) return;
  const float boost = boost_for(__uint_as_float(largest));
  job.boosts[channel] = scale * boost, job.restorers[channel] = inverse(boost);
}
