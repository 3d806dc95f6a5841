// The kernel of a function that was traced from Python. codegen.py puts `traced(stage, leaves)` before this file, with:
// STAGES, of which the first SUMMED are summed along a row; NUMBERS, the count of its scalar parameters; and BY_ELEMENT,
// a bit for each input that is not broadcast. Rows are cut into pieces, and the threads along x share one piece.
#include "rows.cuh"

constexpr int INPUTS = 6;

// All that the traced function can read.
struct Leaves {
  const Value* inputs[INPUTS];
  unsigned row;
  float elements[INPUTS], numbers[NUMBERS + 1], sums[STAGES];

  __device__ float element(int input) const { return elements[input]; }
  __device__ float of_row(int input) const { return load_scalar(inputs[input] + row); }
  __device__ float of_whole(int input) const { return load_scalar(inputs[input]); }
};

__device__ __forceinline__ Vector evaluate(int stage, Leaves leaves, unsigned at) {
  Vector loaded[INPUTS], values;
  UNROLLED(input, INPUTS) loaded[input] = BY_ELEMENT >> input & 1 ? load(leaves.inputs[input] + at) : Loaded{};
  EACH_ELEMENT {
    UNROLLED(input, INPUTS) leaves.elements[input] = loaded[input][e];
    values[e] = traced(stage, leaves);
  }
  return values;
}

#define EACH_VECTOR _Pragma("unroll 2") for (unsigned at = first + threadIdx.x * WIDTH; at < end; at += blockDim.x * WIDTH)

KERNEL(Evaluate, job) {
  const unsigned pieces = (job.channels + (job.piece - 1u)) / job.piece, row = thread_row() / pieces;
  const bool exists = row < job.rows;
  const unsigned first = row * job.channels + thread_row() % pieces * job.piece;
  const unsigned end = exists ? min(first + job.piece, (row + 1) * job.channels) : 0;
  Leaves leaves = {{job.a, job.b, job.c, job.d, job.e, job.f}, row};
  UNROLLED(number, NUMBERS) leaves.numbers[number] = job.numbers[number];
  UNROLLED(stage, SUMMED) {
    Vector sums = 0;
    EACH_VECTOR sums = sums + evaluate(stage, leaves, at);
    UNROLLED(e, WIDTH - 1) sums[0] += sums[e + 1];
    leaves.sums[stage] = sum_row(sums[0]);
  }
  if (SUMMED < STAGES) EACH_VECTOR store(job.y + at, evaluate(STAGES - 1, leaves, at));
  else if (exists && threadIdx.x == 0) store_scalar(job.y + thread_row(), leaves.sums[STAGES - 1] / job.divisor);
}
