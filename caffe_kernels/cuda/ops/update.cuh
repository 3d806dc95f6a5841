// A solver's update of all parameters. update.py puts the constants, the rule as `traced` and its Literals before this file.
// The parameters are cut into pieces. Both kernels run on the same grid, and each block strides over the pieces.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

struct Piece {
  float *data, *diff, *first, *second;
  long long count;
};

struct Multipliers {
  float rate, decay;
};

// What `traced` can compute: a rule's four results, and the clipping scale, for which `data` holds the sum of squared diffs.
enum { NEW_DATA, NEW_DIFF, NEW_FIRST, NEW_SECOND, GRADIENT_SCALE };

struct Leaves : Literals {
  float own[PER_WEIGHT], shared[NUMBERS];  // the rule's arguments: those of one weight, and the hyperparameters

  __device__ float element(int input) const { return input < PER_WEIGHT ? own[input] : shared[input - PER_WEIGHT]; }
};

// Every thread of the block must call it, and each gets the sum.
__device__ float block_sum(float value) {
  __shared__ float cells[THREADS];
  cells[threadIdx.x] = value;
  __syncthreads();
  for (int half = THREADS / 2; half; half /= 2) {
    if (threadIdx.x < half) cells[threadIdx.x] += cells[threadIdx.x + half];
    __syncthreads();
  }
  return cells[0];
}

KERNEL sum_squares(int count, const Piece* pieces, const Multipliers* multipliers, const float* numbers, float* squares) {
  float sum = 0;
  for (int index = blockIdx.x; index < count; index += gridDim.x) {
    const Piece piece = pieces[index];
    if (multipliers[index].rate == 0) continue;
    for (int at = threadIdx.x; at < piece.count; at += THREADS) sum += piece.diff[at] * piece.diff[at];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) squares[blockIdx.x] = sum;
}

KERNEL update(int count, const Piece* pieces, const Multipliers* multipliers, const float* numbers, const float* squares) {
  Leaves leaves;
  auto& [data, diff, first, second, scale, lr_mult, decay_mult] = leaves.own;
  float sum = 0;
  for (int at = 0; at < NUMBERS; ++at) leaves.shared[at] = numbers[at];
  for (int part = threadIdx.x; part < gridDim.x; part += THREADS) sum += squares[part];
  data = block_sum(sum);
  scale = traced(GRADIENT_SCALE, leaves);
  for (int index = blockIdx.x; index < count; index += gridDim.x) {
    const Piece piece = pieces[index];
    lr_mult = multipliers[index].rate, decay_mult = multipliers[index].decay;
    for (int at = threadIdx.x; at < piece.count; at += THREADS) {
      data = piece.data[at], diff = piece.diff[at], first = piece.first[at], second = ACCUMULATORS == 2 ? piece.second[at] : 0.f;
      piece.data[at] = traced(NEW_DATA, leaves);
      piece.diff[at] = traced(NEW_DIFF, leaves);
      piece.first[at] = traced(NEW_FIRST, leaves);
      if (ACCUMULATORS == 2) piece.second[at] = traced(NEW_SECOND, leaves);
    }
  }
}
