// The kernel that follows a formula's instructions.

KERNEL evaluate(const Evaluate job) {
  await_previous();
  const int channel = first_channel();
  Vector results[MOST_INSTRUCTIONS];
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    const Vector inputs[] = {load_or_zero(job.a, at), load_or_zero(job.b, at), load_or_zero(job.c, at)};
    for (int index = 0; index < job.length; ++index) {
      const int opcode = job.instructions[3 * index];
      const float first = job.instructions[3 * index + 1], second = job.instructions[3 * index + 2];
      if (opcode <= NUMBER) {
        results[index] = opcode == NUMBER ? Vector(first) : first == 0 ? inputs[0] : first == 1 ? inputs[1] : inputs[2];
        continue;
      }
      Vector a = results[int(first)], b = results[int(second)];
      switch (opcode) {
        case ADD: a = a + b; break;
        case SUBTRACT: a = a - b; break;
        case MULTIPLY: a = a * b; break;
        case DIVIDE: EACH_LANE a[lane] /= b[lane]; break;
        case MAXIMUM: EACH_LANE a[lane] = larger(a[lane], b[lane]); break;
        case MINIMUM: EACH_LANE a[lane] = smaller(a[lane], b[lane]); break;
        case GREATER: EACH_LANE a[lane] = a[lane] > b[lane]; break;
        case NOT_BELOW: EACH_LANE a[lane] = a[lane] >= b[lane]; break;
        case EXP: EACH_LANE a[lane] = expf(a[lane]); break;
      }
      results[index] = a;
    }
    store(job.y + at, results[job.length - 1]);
  }
}
