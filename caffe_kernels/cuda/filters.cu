// Filters as the right factor of `convolve`.

// A thread of `convolve` reads four neighbouring channels at once, and writes four neighbouring outputs.
// So among each 16, its seat's pair in the first eight and its pair in the second are neighbours in memory.
__device__ int in_memory(int place) { return place / 16 * 16 + place % 8 / 2 * 4 + place / 8 % 2 * 2 + place % 2; }

KERNEL pack_panels(const PackPanels job) {
  await_previous();
  const FilterView& filters = job.filters;
  const int column = blockIdx.y * 16 + threadIdx.x % 16, quarter = threadIdx.x / 16 % 4;
  const int step = blockIdx.x * (THREADS / 64) + threadIdx.x / 64, output = in_memory(column), group = blockIdx.z;
  if (step >= job.steps) return;
  const float* filter = filters.weights + group * filters.group_step + output * filters.output_step;
  const float scale = job.scale && output < filters.outputs ? job.scale[group * filters.outputs + output] : 1;
  float values[8];
  UNROLLED(i, 8) {
    const int source = job.sources[step * STEP + in_memory(8 * quarter + i)];
    values[i] = source >= 0 && output < filters.outputs ? filter[source] * scale : 0;
  }
  Panel* panels = reinterpret_cast<Panel*>(job.panels) + ((size_t)group * job.steps + step) * 2 * gridDim.y;
  panels[column / 8].set(quarter, column % 8, values);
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
