// A solver's update. THREADS, ACCUMULATORS, and the traced gradient_scale and fused come first.
// Both kernels run on the same grid, and each block strides over the pieces.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

struct Piece {
  float *data, *diff, *first, *second;
  long long count;
};

struct Multipliers {
  float rate, decay;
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
  float n[NUMBERS], sum = 0, scale[1];
  for (int at = 0; at < NUMBERS; ++at) n[at] = numbers[at];
  for (int part = threadIdx.x; part < gridDim.x; part += THREADS) sum += squares[part];
  gradient_scale(block_sum(sum), n, scale);
  for (int index = blockIdx.x; index < count; index += gridDim.x) {
    const Piece piece = pieces[index];
    const Multipliers by = multipliers[index];
    for (int at = threadIdx.x; at < piece.count; at += THREADS) {
      float out[4];
      const float second = ACCUMULATORS == 2 ? piece.second[at] : 0.f;
      fused(piece.data[at], piece.diff[at], piece.first[at], second, scale[0], by.rate, by.decay, n, out);
      piece.data[at] = out[0];
      piece.diff[at] = out[1];
      piece.first[at] = out[2];
      if (ACCUMULATORS == 2) piece.second[at] = out[3];
    }
  }
}
