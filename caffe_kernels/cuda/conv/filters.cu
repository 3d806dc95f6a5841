// Filters as the right factor of `convolve`.
#include "tiles.cuh"
#include "panels.cuh"

// A weight times its filter's scale, or zero for the padding.
__device__ float weight_at(const Weights& weights, int group, int output, int term) {
  const FilterView& filters = weights.filters;
  const int source = weights.sources[term];
  if (source < 0 || output >= filters.outputs) return 0;
  const float scale = weights.scale ? weights.scale[group * filters.outputs + output] : 1;
  return filters.weights[group * filters.group_step + output * filters.output_step + source] * scale;
}

// The same over its term's scale, which the inputs take instead.
__device__ float balanced_weight(const Weights& weights, int group, int output, int term) {
  const TermScales& scales = weights.term_scales;
  return weight_at(weights, group, output, term) * (HALF && scales.in_use[group] ? inverse(scales.values[group * weights.terms + term]) : 1);
}

// The largest finite magnitude, under `sum_down`.
struct Largest {
  float value;

  __device__ Largest operator+(Largest other) const { return {isfinite(other.value) ? fmaxf(value, fabsf(other.value)) : value}; }
};

KERNEL fit_terms(const FitTerms job) {
  await_previous();
  const Weights& weights = job.weights;
  const int term = blockIdx.x * blockDim.x + threadIdx.x, group = blockIdx.y;
  Largest largest = {};
#pragma unroll 8
  for (int output = threadIdx.y; output < weights.filters.outputs; output += blockDim.y) largest = largest + Largest{weight_at(weights, group, output, term)};
  largest = sum_down(largest);
  if (threadIdx.y == 0) weights.term_scales.values[group * weights.terms + term] = power_of_two(exponent_of(largest.value));
}

KERNEL compare_terms(const CompareTerms job) {
  await_previous();
  const Weights& weights = job.weights;
  const float* scales = weights.term_scales.values + blockIdx.x * weights.terms;
  Largest largest = {}, largest_inverse = {};
  for (int term = threadIdx.y; term < weights.terms; term += blockDim.y) {
    if (weights.sources[term] >= 0) largest = largest + Largest{scales[term]}, largest_inverse = largest_inverse + Largest{inverse(scales[term])};
  }
  const float spread = sum_down(largest).value * sum_down(largest_inverse).value;
  // Two float16 terms radius 33 bits below a row's largest value. This leaves 21 for the rest.
  if (threadIdx.y == 0) weights.term_scales.in_use[blockIdx.x] = spread > 0x1p12f;
}

KERNEL fit_filters(const FitFilters job) {
  await_previous();
  const Weights& weights = job.weights;
  const int output = blockIdx.x, group = blockIdx.y;
  Largest largest = {};
#pragma unroll 4
  for (int term = threadIdx.y; term < weights.terms; term += blockDim.y) largest = largest + Largest{balanced_weight(weights, group, output, term)};
  largest = sum_down(largest);
  if (threadIdx.y == 0) job.restorers[group * weights.filters.outputs + output] = inverse(boost_for(largest.value)) * HEADROOM;
}

// Eight terms of a column. The i-th is term order(i).
template <class Order>
__device__ void gather(const PackFilters& job, int column, Order order, float (&values)[8]) {
  const int output = in_memory(column), group = blockIdx.z, outputs = job.weights.filters.outputs;
  const float boost = HALF && output < outputs ? inverse(job.restorers[group * outputs + output]) * HEADROOM : 1;
  UNROLLED(i, 8) values[i] = balanced_weight(job.weights, group, output, order(i)) * boost;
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
