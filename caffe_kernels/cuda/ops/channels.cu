// Kernels that work channel by channel: bias, BatchNorm, Scale, sums and activations, in both directions.

constexpr int AT_ONCE = 4;  // rows; as in kernel.py

// Calls use(row, read(row)) for each row of this thread, with several reads under way at once. Kernels that sum go
// from the last row to the first, and the others forwards, so that each starts on what the cache still holds.
template <bool BACKWARDS, class Job, class Read, class Use>
__device__ void each_row(const Job& job, int channel, Read read, Use use) {
  const unsigned height = blockDim.y, end = channel < job.channels ? job.rows : 0;
  auto row = [&](unsigned turn) { return BACKWARDS ? end - 1 - turn : turn; };
  for (unsigned first = blockIdx.y * AT_ONCE * height + threadIdx.y; first < end; first += gridDim.y * AT_ONCE * height) {
    decltype(read(0)) values[AT_ONCE];
    UNROLLED(i, AT_ONCE) values[i] = read(row(first + i * height < end ? first + i * height : first));
    UNROLLED(i, AT_ONCE) if (first + i * height < end) use(row(first + i * height), values[i]);
  }
}

HEAVY_KERNEL finish(const ApplyEpilogue job) {
  await_previous();
  const int channel = first_channel();
  const Epilogue& epilogue = job.epilogue;
  const Rescaler rescale(epilogue, channel, job.channels);
  struct Terms { decltype(load(job.x)) x; Loaded addend, mask; };
  auto read = [&](unsigned row) {
    const unsigned at = row * job.channels + channel;
    return Terms{load(job.x + at), load_or_zero(epilogue.addend, at), load_or_zero(epilogue.mask, at)};
  };
  each_row<false>(job, channel, read, [&](unsigned row, Terms terms) {
    store(job.y + row * job.y_step + channel, finished(epilogue, rescale, terms.x, terms.addend, terms.mask));
  });
}

__device__ void store_sums(const Sums& sums, int channel, int channels, Vector first, Vector second) {
  first = sum_down(first);
  second = sum_down(second);
  if (threadIdx.y > 0 || channel >= channels) return;
  store(sums.values + 2 * blockIdx.y * channels + channel, first);
  store(sums.values + (2 * blockIdx.y + 1) * channels + channel, second);
}

// One channel's two sums.
struct Totals {
  double first, second;

  __device__ Totals operator+(Totals other) const { return {first + other.first, second + other.second}; }
};

// Valid where threadIdx.y is 0.
__device__ Totals totals_of(const Sums& sums, int channel, int channels) {
  Totals totals = {};
  for (int first = threadIdx.y; channel < channels && first < sums.parts; first += 8 * blockDim.y) {
    float values[8][2];
    UNROLLED(i, 8) UNROLLED(which, 2) {
      const int part = first + i * blockDim.y;
      values[i][which] = part < sums.parts ? sums.values[(2 * part + which) * channels + channel] : 0;
    }
    UNROLLED(i, 8) totals = totals + Totals{values[i][0], values[i][1]};
  }
  return sum_down(totals);
}

// A channel's number, from a pointer that may be null. Reading these before the sums saves a wait for each.
template <class T>
__device__ float number(const T* source, int channel, int channels, float absent = 0) {
  return source && channel < channels ? get(source + channel) : absent;
}

HEAVY_KERNEL moments(const Moments job) {
  await_previous();
  const int channel = first_channel();
  const Vector pivot = load(job.x + min(channel, job.channels - WIDTH));
  Vector first = 0, second = 0;
  auto read = [&](unsigned row) { return load(job.x + (row * job.channels + channel)); };
  each_row<true>(job, channel, read, [&](unsigned, Vector x) {
    first = first + (x - pivot);
    second = multiply_add(x - pivot, x - pivot, second);
  });
  store_sums(job.sums, channel, job.channels, first, second);
}

KERNEL coefficients(const Coefficients job) {
  await_previous();
  const Statistics& stored = job.statistics;
  const Moments& batch = stored.moments;
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  auto own = [&](auto* source, float absent) { return number(source, channel, job.channels, absent); };
  const float pivot = own(batch.x, 0), bias = own(job.bias, 0), gamma = own(job.gamma, 1), beta = own(job.beta, 0);
  const float means = own(stored.means, 0), variances = own(stored.variances, 0);
  const float weight = number(stored.weight, batch.x ? channel : 0, 1);
  const Totals totals = totals_of(batch.sums, channel, job.channels);
  if (threadIdx.y > 0 || channel >= job.channels) return;
  double mean = 0, variance = 1;
  if (batch.x) {
    const double offset = totals.first / batch.rows;
    mean = pivot + offset;
    variance = totals.second / batch.rows - offset * offset;
    if (variance < 0) variance = 0;
    stored.means[channel] = stored.decay * means + mean;
    stored.variances[channel] = stored.decay * variances + variance * batch.rows / max(batch.rows - 1, 1);
    if (channel == 0) stored.weight[0] = stored.decay * weight + 1;
  } else if (stored.means) {
    const double portion = weight ? 1.0 / weight : 0.0;
    mean = means * portion;
    variance = variances * portion;
  }
  const double inv_std = rsqrt(variance + stored.eps), centre = mean - bias, scale = inv_std * gamma;
  if (job.epilogue.centre) job.epilogue.centre[channel] = centre;
  job.epilogue.scale[channel] = scale;
  job.epilogue.shift[channel] = beta - (job.epilogue.centre ? 0 : centre * scale);
  job.inv_std[channel] = inv_std;
}

// What a ActivationBackward reads at one place.
struct GateTerms {
  Loaded dy, y, x;

  GateTerms() = default;
  __device__ GateTerms(const ActivationBackward& gate, unsigned row, int channel, int channels)
      : dy(load(gate.dy + (row * gate.y_step + channel))),
        y(load_or_zero(gate.y, row * gate.y_step + channel)),
        x(load_or_zero(gate.x, row * channels + channel)) {}

  __device__ Vector gated(const ActivationBackward& gate, Rescaler rescale) const {
    Vector gradient = dy;
    if (gate.epilogue.slope == 1) return gradient;
    Vector result = gate.y ? Vector(y) : rescale(x);
    EACH_LANE if (!(result[lane] > 0)) gradient[lane] *= rescale.slopes[lane];
    if (!isinf(gate.epilogue.ceiling)) EACH_LANE if (!(result[lane] < gate.epilogue.ceiling)) gradient[lane] = 0;
    return gradient;
  }
};

HEAVY_KERNEL gate_gradient(const ActivationGradient job) {
  await_previous();
  const int channel = first_channel();
  const Rescaler rescale(job.gate.epilogue, channel, job.channels);
  Vector first = 0, second = 0;
  auto read = [&](unsigned row) { return GateTerms(job.gate, row, channel, job.channels); };
  each_row<true>(job, channel, read, [&](unsigned row, GateTerms terms) {
    Vector x = terms.x, gradient = terms.gated(job.gate, rescale);
    if (job.gated) store(job.gated + (row * job.channels + channel), gradient);
    first = first + gradient;
    if (job.gate.epilogue.slopes) {
      gradient = terms.dy;
      EACH_LANE x[lane] = smaller(x[lane], 0);
    }
    second = multiply_add(gradient, x - rescale.centre, second);
  });
  if (job.sums.parts) store_sums(job.sums, channel, job.channels, first, second);
}

KERNEL channel_gradients(const ChannelGradients job) {
  await_previous();
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  auto own = [&](float* source, float absent) { return number(source, channel, job.channels, absent); };
  const float beta_diff = own(job.beta_diff, 0), gamma_diff = own(job.gamma_diff, 0), inv_std = own(job.inv_std, 1);
  const Totals totals = totals_of(job.sums, channel, job.channels);
  if (threadIdx.y > 0 || channel >= job.channels) return;
  if (job.beta_diff) job.beta_diff[channel] = beta_diff + totals.first;
  if (job.gamma_diff) job.gamma_diff[channel] = gamma_diff + totals.second * inv_std;
  if (job.mean_gradient) {
    job.mean_gradient[channel] = totals.first / job.rows;
    job.variance_gradient[channel] = totals.second / job.rows * inv_std * inv_std;
  }
}

HEAVY_KERNEL input_gradient(const InputGradient job) {
  await_previous();
  const int channel = first_channel();
  if (channel >= job.channels) return;
  const Rescaler rescale(job.gate.epilogue, channel, job.channels);
  const Vector mean = load_or(job.mean_gradient, channel, 0), variance = load_or(job.variance_gradient, channel, 0);
  auto read = [&](unsigned row) { return GateTerms(job.gate, row, channel, job.channels); };
  each_row<false>(job, channel, read, [&](unsigned row, GateTerms terms) {
    Vector gradient = terms.gated(job.gate, rescale);
    if (job.mean_gradient) gradient = gradient - multiply_add(terms.x - rescale.centre, variance, mean);
    store(job.dx + (row * job.channels + channel), gradient * rescale.scale);
  });
}
