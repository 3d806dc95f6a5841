// Kernels that work channel by channel: bias, BatchNorm, Scale, sums and activations, in both directions.

KERNEL finish(const Finish job) {
  await_previous();
  const int channel = first_channel();
  const Rescaler rescale(job.epilogue, channel, job.channels);
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    store(job.y + row * job.y_step + channel, finished(job.epilogue, rescale, load(job.x + at), at));
  }
}

__device__ void store_sums(const Sums& sums, int channel, int channels, Vector first, Vector second) {
  first = sum_down(first);
  second = sum_down(second);
  if (threadIdx.y > 0 || channel >= channels) return;
  store(sums.values + 2 * blockIdx.y * channels + channel, first);
  store(sums.values + (2 * blockIdx.y + 1) * channels + channel, second);
}

// One channel's two sums. Only the thread for which `leads` is true has them.
struct Totals {
  int channel;
  bool leads;
  double first = 0, second = 0;

  __device__ Totals(const Sums& sums, int channels) {
    channel = blockIdx.x * blockDim.x + threadIdx.x;
    leads = threadIdx.y == 0 && channel < channels;
#pragma unroll 4
    for (int part = threadIdx.y; channel < channels && part < sums.parts; part += blockDim.y) {
      first += sums.values[2 * part * channels + channel];
      second += sums.values[(2 * part + 1) * channels + channel];
    }
    first = sum_down(first);
    second = sum_down(second);
  }
};

KERNEL moments(const Moments job) {
  await_previous();
  const int channel = first_channel();
  const Vector pivot = channel < job.channels ? load(job.x + channel) : Vector(0);
  Vector first = 0, second = 0;
#pragma unroll 4
  EACH_ROW(job) {
    const Vector distance = load(job.x + row * job.channels + channel) - pivot;
    first = first + distance;
    second = multiply_add(distance, distance, second);
  }
  store_sums(job.sums, channel, job.channels, first, second);
}

KERNEL coefficients(const Coefficients job) {
  await_previous();
  const Statistics& stored = job.statistics;
  const Moments& batch = stored.moments;
  const Totals totals(batch.sums, job.channels);
  if (!totals.leads) return;
  const int channel = totals.channel;
  double mean = 0, variance = 1;
  if (batch.x) {
    const double offset = totals.first / batch.rows;
    mean = batch.x[channel] + offset;
    variance = totals.second / batch.rows - offset * offset;
    if (variance < 0) variance = 0;
    stored.means[channel] = stored.decay * stored.means[channel] + mean;
    stored.variances[channel] = stored.decay * stored.variances[channel] + variance * batch.rows / max(batch.rows - 1, 1);
    if (channel == 0) stored.weight[0] = stored.decay * stored.weight[0] + 1;
  } else if (stored.means) {
    const double portion = stored.weight[0] ? 1.0 / stored.weight[0] : 0.0;
    mean = stored.means[channel] * portion;
    variance = stored.variances[channel] * portion;
  }
  const double precision = rsqrt(variance + stored.eps);
  const double centre = mean - (job.bias ? job.bias[channel] : 0), scale = precision * (job.gamma ? job.gamma[channel] : 1);
  if (job.epilogue.centre) job.epilogue.centre[channel] = centre;
  job.epilogue.scale[channel] = scale;
  job.epilogue.shift[channel] = (job.beta ? job.beta[channel] : 0) - (job.epilogue.centre ? 0 : centre * scale);
  job.precision[channel] = precision;
}

__device__ Vector gated(const Gate& gate, Rescaler rescale, unsigned row, int channel, Vector x) {
  const unsigned at = row * gate.y_step + channel;
  Vector dy = load(gate.dy + at);
  if (gate.epilogue.slope == 1) return dy;
  Vector y = gate.y ? load(gate.y + at) : rescale(x);
  EACH_LANE if (!(y[lane] > 0)) dy[lane] *= rescale.slopes[lane];
  EACH_LANE if (y[lane] >= gate.epilogue.ceiling && !isinf(gate.epilogue.ceiling)) dy[lane] = 0;
  return dy;
}

KERNEL gate_gradient(const GateGradient job) {
  await_previous();
  const int channel = first_channel();
  const Rescaler rescale(job.gate.epilogue, channel, job.channels);
  Vector first = 0, second = 0;
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    Vector x = load_or(job.gate.x, at, 0), gradient = gated(job.gate, rescale, row, channel, x);
    if (job.gated) store(job.gated + at, gradient);
    first = first + gradient;
    if (job.gate.epilogue.slopes) {
      gradient = load(job.gate.dy + row * job.gate.y_step + channel);
      EACH_LANE if (x[lane] > 0) x[lane] = 0;
    }
    second = multiply_add(gradient, x - rescale.centre, second);
  }
  if (job.sums.parts) store_sums(job.sums, channel, job.channels, first, second);
}

KERNEL channel_gradients(const ChannelGradients job) {
  await_previous();
  const Totals totals(job.sums, job.channels);
  if (!totals.leads) return;
  const int channel = totals.channel;
  if (job.beta_diff) job.beta_diff[channel] += totals.first;
  if (job.gamma_diff) job.gamma_diff[channel] += totals.second * (job.precision ? job.precision[channel] : 1);
  if (job.through_mean) {
    job.through_mean[channel] = totals.first / job.rows;
    job.through_variance[channel] = totals.second / job.rows * job.precision[channel] * job.precision[channel];
  }
}

KERNEL input_gradient(const InputGradient job) {
  await_previous();
  const int channel = first_channel();
  if (channel >= job.channels) return;
  const Rescaler rescale(job.gate.epilogue, channel, job.channels);
  const Vector mean = load_or(job.through_mean, channel, 0), variance = load_or(job.through_variance, channel, 0);
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    const Vector x = load_or(job.gate.x, at, 0);
    Vector gradient = gated(job.gate, rescale, row, channel, x);
    if (job.through_mean) gradient = gradient - multiply_add(x - rescale.centre, variance, mean);
    store(job.dx + at, gradient * rescale.scale);
  }
}
