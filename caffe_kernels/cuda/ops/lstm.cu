// The pointwise part of one time step of an LSTM, which follows the step's matmul.

enum { IN, FORGET, OUT, CANDIDATE };  // Caffe's order of the gates: i, f, o and g

__device__ Vector tanh_of(Vector x) {
  EACH_ELEMENT x[e] = tanhf(x[e]);
  return x;
}

__device__ Vector sigmoid(Vector x) {
  EACH_ELEMENT x[e] = 1 / (1 + expf(-x[e]));
  return x;
}

KERNEL(LstmCell, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel, first = 4 * row * job.channels + channel;
    const Vector cont = job.cont[row], previous = load(job.previous_c + at);
    Vector gates[4];
    UNROLLED(gate, 4) {
      const Vector input = multiply_add(load(job.recurrent_term + first + gate * job.channels), cont, load(job.gates + first + gate * job.channels));
      gates[gate] = gate == CANDIDATE ? tanh_of(input) : sigmoid(input);
    }
    const Vector c = multiply_add(gates[FORGET] * cont, previous, gates[IN] * gates[CANDIDATE]);
    UNROLLED(gate, 4) store(job.gates + first + gate * job.channels, gates[gate]);
    store(job.c + at, c);
    store(job.h + at, gates[OUT] * tanh_of(c));
  }
}

KERNEL(LstmCellGradient, job) {
  const int channel = first_channel();
  const LstmCell& step = job.step;
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel, first = 4 * row * job.channels + channel;
    auto gate = [&](int which) { return load(step.gates + first + which * job.channels); };
    const Vector i = gate(IN), f = gate(FORGET), o = gate(OUT), g = gate(CANDIDATE), cont = step.cont[row];
    const Vector tanh_c = tanh_of(load(step.c + at)), dh = load(job.dy + at) + load_or(job.dh, at, 0);
    const Vector dc = multiply_add(dh * o, 1 - tanh_c * tanh_c, load_or(job.dh ? job.dc : nullptr, at, 0));
    const Vector dc_i = dc * i, d_previous_c = dc * f * cont;
    const Vector gradients[] = {dc_i * g * (1 - i), d_previous_c * load(step.previous_c + at) * (1 - f), dh * o * tanh_c * (1 - o), dc_i * (1 - g * g)};
    UNROLLED(which, 4) {
      store(job.d_gates + first + which * job.channels, gradients[which]);
      store(job.d_recurrent_term + first + which * job.channels, gradients[which] * cont);
    }
    store(job.dc + at, d_previous_c);
  }
}
