// A formula's kernel. Its traced code comes first, as `follow`, with its STAGES, of which so many are SUMMED, and the
// NUMBERS that it reads. BY_ELEMENT has a bit for each input that is as large as the rows. Each piece is a row of threads.
#include "rows.cuh"

constexpr int INPUTS = 6;

struct Leaves {
  const Value* inputs[INPUTS];
  unsigned row;
  float elements[INPUTS], numbers[NUMBERS + 1], sums[STAGES];

  __device__ float element(int input) const { return elements[input]; }
  __device__ float of_row(int input) const { return get(inputs[input] + row); }
  __device__ float of_whole(int input) const { return get(inputs[input]); }
};

__device__ __forceinline__ Vector results(int stage, Leaves leaves, unsigned at) {
  Vector loaded[INPUTS], values;
  UNROLLED(input, INPUTS) loaded[input] = BY_ELEMENT >> input & 1 ? load(leaves.inputs[input] + at) : Loaded{};
  EACH_LANE {
    UNROLLED(input, INPUTS) leaves.elements[input] = loaded[input][lane];
    values[lane] = follow(stage, leaves);
  }
  return values;
}

#define EACH_VECTOR _Pragma("unroll 2") for (unsigned at = first + threadIdx.x * WIDTH; at < end; at += blockDim.x * WIDTH)

KERNEL evaluate(const Evaluate job) {
  await_previous();
  const unsigned pieces = (job.channels + (job.piece - 1u)) / job.piece, row = own_row() / pieces;
  const bool exists = row < job.rows;
  const unsigned first = row * job.channels + own_row() % pieces * job.piece;
  const unsigned end = exists ? min(first + job.piece, (row + 1) * job.channels) : 0;
  Leaves leaves = {{job.a, job.b, job.c, job.d, job.e, job.f}, row};
  UNROLLED(number, NUMBERS) leaves.numbers[number] = job.numbers[number];
  UNROLLED(stage, SUMMED) {
    Vector sums = 0;
    EACH_VECTOR sums = sums + results(stage, leaves, at);
    UNROLLED(lane, WIDTH - 1) sums[0] += sums[lane + 1];
    leaves.sums[stage] = sum_across_row(sums[0]);
  }
  if (SUMMED < STAGES) EACH_VECTOR store(job.y + at, results(STAGES - 1, leaves, at));
  else if (exists && threadIdx.x == 0) set(job.y + own_row(), leaves.sums[STAGES - 1] / job.divisor);
}
