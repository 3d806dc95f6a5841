// The kernels of an LSTM's step, after its matrix product.

enum { IN, FORGET, OUT, FRESH };

__device__ Vector squashed(Vector x) {
  EACH_LANE x[lane] = tanhf(x[lane]);
  return x;
}

__device__ Vector logistic(Vector x) {
  EACH_LANE x[lane] = 1 / (1 + expf(-x[lane]));
  return x;
}

KERNEL remember(const LstmCell job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel, first = 4 * row * job.channels + channel;
    const Vector cont = job.cont[row], previous = load(job.previous_c + at);
    Vector gates[4];
    UNROLLED(gate, 4) {
      const Vector input = multiply_add(load(job.recurrent_term + first + gate * job.channels), cont, load(job.gates + first + gate * job.channels));
      gates[gate] = gate == FRESH ? squashed(input) : logistic(input);
    }
    const Vector c = multiply_add(gates[FORGET] * cont, previous, gates[IN] * gates[FRESH]);
    UNROLLED(gate, 4) store(job.gates + first + gate * job.channels, gates[gate]);
    store(job.c + at, c);
    store(job.h + at, gates[OUT] * squashed(c));
  }
}

KERNEL remember_gradient(const LstmCellGradient job) {
  await_previous();
  const int channel = first_channel();
  const LstmCell& step = job.step;
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel, first = 4 * row * job.channels + channel;
    auto gate = [&](int which) { return load(step.gates + first + which * job.channels); };
    const Vector i = gate(IN), f = gate(FORGET), o = gate(OUT), g = gate(FRESH), cont = step.cont[row];
    const Vector shown = squashed(load(step.c + at)), dh = load(job.dy + at) + load_or(job.dh, at, 0);
    const Vector dc = multiply_add(dh * o, 1 - shown * shown, load_or(job.dh ? job.dc : nullptr, at, 0));
    const Vector into = dc * i, kept = dc * f * cont;
    const Vector gradients[] = {into * g * (1 - i), kept * load(step.previous_c + at) * (1 - f), dh * o * shown * (1 - o), into * (1 - g * g)};
    UNROLLED(which, 4) {
      store(job.d_gates + first + which * job.channels, gradients[which]);
      store(job.d_recurrent_term + first + which * job.channels, gradients[which] * cont);
    }
    store(job.dc + at, kept);
  }
}
