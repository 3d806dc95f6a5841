// Kernels that turn Caffe's filters into operand B of convolve.cu. For fp16, the three that find scales run before PackFilters.
#include "mma.cuh"
#include "mma_fp32.cuh"

// A weight times the epilogue's scale of its filter, or zero in the padding.
__device__ float weight_at(const PackFilters& job, int group, int output, int k) {
  const FilterView& filters = job.filters;
  const int offset = job.offsets[k];
  if (offset < 0 || output >= filters.outputs) return 0;
  const float scale = job.scale ? job.scale[group * filters.outputs + output] : 1;
  return filters.weights[group * filters.group_step + output * filters.output_step + offset] * scale;
}

// The same weight divided by its input scale, which operand A is multiplied by.
__device__ float equalized_weight(const PackFilters& job, int group, int output, int k) {
  const InputScales& scales = job.input_scales;
  return weight_at(job, group, output, k) * (FP16 && scales.in_use[group] ? inverse(scales.values[group * job.k_size + k]) : 1);
}

// Its operator+ keeps the largest finite magnitude, so that `sum_over_y` finds that.
struct Largest {
  float value;

  __device__ Largest operator+(Largest other) const { return {isfinite(other.value) ? fmaxf(value, fabsf(other.value)) : value}; }
};

KERNEL(ComputeInputScales, job) {
  const int k = blockIdx.x * blockDim.x + threadIdx.x, group = blockIdx.y;
  Largest largest = {};
#pragma unroll 8
  for (int output = threadIdx.y; output < job.filters.outputs; output += blockDim.y) largest = largest + Largest{weight_at(job, group, output, k)};
  largest = sum_over_y(largest);
  if (threadIdx.y == 0) job.input_scales.values[group * job.k_size + k] = power_of_two(exponent_of(largest.value));
}

KERNEL(EnableInputScales, job) {
  const float* scales = job.input_scales.values + blockIdx.x * job.k_size;
  Largest largest = {}, largest_inverse = {};
  for (int k = threadIdx.y; k < job.k_size; k += blockDim.y) {
    if (job.offsets[k] >= 0) largest = largest + Largest{scales[k]}, largest_inverse = largest_inverse + Largest{inverse(scales[k])};
  }
  const float spread = sum_over_y(largest).value * sum_over_y(largest_inverse).value;
  // Two fp16 components reach 33 bits below a row's largest value, so a spread of 2^12 still leaves 21 bits.
  if (threadIdx.y == 0) job.input_scales.in_use[blockIdx.x] = spread > 0x1p12f;
}

KERNEL(ComputeFilterScales, job) {
  const int output = blockIdx.x, group = blockIdx.y;
  Largest largest = {};
#pragma unroll 4
  for (int k = threadIdx.y; k < job.k_size; k += blockDim.y) largest = largest + Largest{equalized_weight(job, group, output, k)};
  largest = sum_over_y(largest);
  if (threadIdx.y == 0) job.descales[group * job.filters.outputs + output] = inverse(scale_for(largest.value)) * HEADROOM;
}

// Reads eight scaled weights of a column of B. The i-th is at index order(i) along K.
template <class Order>
__device__ void gather(const PackFilters& job, int column, Order order, float (&values)[8]) {
  const int output = deinterleave(column), group = blockIdx.z, outputs = job.filters.outputs;
  const float scale = FP16 && output < outputs ? inverse(job.descales[group * outputs + output]) * HEADROOM : 1;
  UNROLLED(i, 8) values[i] = equalized_weight(job, group, output, order(i)) * scale;
}

// A block packs one k-tile of INTERLEAVE columns.
KERNEL(PackFilters, job) {
  const size_t first = (((size_t)blockIdx.z * gridDim.x + blockIdx.x) * gridDim.y + blockIdx.y) * INTERLEAVE;
  float values[8];
  if (BF16_VALUES) {
    gather(job, blockIdx.y * INTERLEAVE + threadIdx.x / 8, [](int i) { return blockIdx.x * TILE_K + threadIdx.x % 8 * 8 + i; }, values);
    unsigned words[4];
    UNROLLED(word, 4) words[word] = pack_bf16(values[2 * word], values[2 * word + 1]);
    reinterpret_cast<uint4*>(job.packed)[first * 8 + threadIdx.x] = {words[0], words[1], words[2], words[3]};
  } else {
    // A thread of convolve.cu loads four consecutive channels of A at once, so K is permuted as the columns are.
    const int column = threadIdx.x % INTERLEAVE, quarter = threadIdx.x / INTERLEAVE;
    gather(job, blockIdx.y * INTERLEAVE + column, [&](int i) { return blockIdx.x * TILE_K + deinterleave(8 * quarter + i); }, values);
    reinterpret_cast<PanelB*>(job.packed)[(first + column) / 8].set(quarter, column % 8, values);
  }
}
