// The kernel that follows a formula's instructions. Their OPCODES and the FIRST and SECOND results that each combines
// are constants, so only the arithmetic is left after compiling.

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
    case EXP: return expf(a);
    default: return tanhf(a);
  }
}

KERNEL evaluate(const Evaluate job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    const Value* inputs[] = {job.a, job.b, job.c, job.d, job.e};
    Vector results[LENGTH];
    UNROLLED(index, LENGTH) {
      if (OPCODES[index] == INPUT) results[index] = load_or_zero(inputs[FIRST[index]], at);
      else if (OPCODES[index] == NUMBER) results[index] = job.instructions[3 * index + 1];
      else EACH_LANE results[index][lane] = combined(OPCODES[index], results[FIRST[index]][lane], results[SECOND[index]][lane]);
    }
    store(job.y + at, results[LENGTH - 1]);
  }
}
