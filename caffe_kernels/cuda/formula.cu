// The kernel that follows a formula's instructions. Their OPCODES and the FIRST and SECOND results that each combines
// are constants, so only the arithmetic is left after compiling. Each piece is a row of threads.
#include "rows.cuh"

constexpr int LENGTH = sizeof(OPCODES) / sizeof(int);

__device__ inline float combined(int opcode, float a, float b) {
  switch (opcode) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case MAXIMUM: return larger(a, b);
    case MINIMUM: return smaller(a, b);
    case GREATER: return a > b;
    case NOT_BELOW: return a >= b;
    case SQRT: return sqrtf(a);
    case EXP: return expf(a);
    case LOG: return logf(a);
    default: return tanhf(a);
  }
}

struct Piece {
  unsigned row, start, end;
  float numbers[LENGTH];  // the results that are read once or summed
};

template <int INDEX>
__device__ __forceinline__ Vector result(const Evaluate& job, const Piece& piece, unsigned at) {
  const Value* inputs[] = {job.a, job.b, job.c, job.d, job.e, job.f};
  Vector results[INDEX + 1];
  UNROLLED(index, INDEX + 1) {
    if (OPCODES[index] == INPUT) results[index] = load(inputs[FIRST[index]] + at);
    else if (OPCODES[index] <= SUM) results[index] = piece.numbers[index];
    else EACH_LANE results[index][lane] = combined(OPCODES[index], results[FIRST[index]][lane], results[SECOND[index]][lane]);
  }
  return results[INDEX];
}

#define EACH_VECTOR(piece) _Pragma("unroll 2") for (unsigned at = piece.start; at < piece.end; at += blockDim.x * WIDTH)

template <int INDEX>
__device__ __forceinline__ void find_numbers(const Evaluate& job, Piece& piece) {
  constexpr int OPCODE = OPCODES[INDEX], OPERAND = FIRST[INDEX];
  const Value* inputs[] = {job.a, job.b, job.c, job.d, job.e, job.f};
  if constexpr (OPCODE == NUMBER) piece.numbers[INDEX] = job.instructions[INSTRUCTION * INDEX + 1];
  if constexpr (OPCODE == ROW_INPUT) piece.numbers[INDEX] = get(inputs[OPERAND] + piece.row);
  if constexpr (OPCODE == SUM) {
    Vector sums = 0;
    EACH_VECTOR(piece) sums = sums + result<OPERAND>(job, piece, at);
    UNROLLED(lane, WIDTH - 1) sums[0] += sums[lane + 1];
    piece.numbers[INDEX] = sum_across_row(sums[0]);
  }
  if constexpr (INDEX + 1 < LENGTH) find_numbers<INDEX + 1>(job, piece);
}

KERNEL evaluate(const Evaluate job) {
  await_previous();
  const unsigned pieces = (job.channels + (job.piece - 1u)) / job.piece, row = own_row() / pieces;
  const unsigned first = row * job.channels + own_row() % pieces * job.piece;
  const bool exists = row < job.rows;
  Piece piece = {exists ? row : 0, first + threadIdx.x * WIDTH, exists ? min(first + job.piece, (row + 1) * job.channels) : 0};
  find_numbers<0>(job, piece);
  if (OPCODES[LENGTH - 1] != SUM) EACH_VECTOR(piece) store(job.y + at, result<LENGTH - 1>(job, piece, at));
  else if (exists && threadIdx.x == 0) set(job.y + own_row(), piece.numbers[LENGTH - 1]);
}
