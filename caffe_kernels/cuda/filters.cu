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
