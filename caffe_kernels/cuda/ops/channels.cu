// The forward and backward kernels of bias, BatchNorm, Scale and activations, whose parameters are per channel.

// Calls use(row, read(row)) for each row of this thread, with ROWS_IN_FLIGHT reads issued together. Reductions run
// BACKWARDS and the other kernels forwards, so that each starts on the rows that the previous kernel left in L2.
template <bool BACKWARDS, class Job, class Read, class Use>
__device__ void each_row(const Job& job, int channel, Read read, Use use) {
  const unsigned height = blockDim.y, end = channel < job.channels ? job.rows : 0;
  auto row = [&](unsigned index) { return BACKWARDS ? end - 1 - index : index; };
  for (unsigned first = blockIdx.y * ROWS_IN_FLIGHT * height + threadIdx.y; first < end; first += gridDim.y * ROWS_IN_FLIGHT * height) {
    decltype(read(0)) values[ROWS_IN_FLIGHT];
    UNROLLED(i, ROWS_IN_FLIGHT) values[i] = read(row(first + i * height < end ? first + i * height : first));
    UNROLLED(i, ROWS_IN_FLIGHT) if (first + i * height < end) use(row(first + i * height), values[i]);
  }
}

KERNEL_TWO_PER_SM(ApplyEpilogue, job) {
  const int channel = first_channel();
  const Epilogue& epilogue = job.epilogue;
  const ChannelAffine affine(epilogue, channel, job.channels);
  struct Inputs { decltype(load(job.x)) x; Loaded addend, mask; };
  auto read = [&](unsigned row) {
    const unsigned at = row * job.channels + channel;
    return Inputs{load(job.x + at), load_or_zero(epilogue.addend, at), load_or_zero(epilogue.mask, at)};
  };
  each_row<false>(job, channel, read, [&](unsigned row, Inputs inputs) {
    store(job.y + row * job.y_step + channel, apply_epilogue(epilogue, affine, inputs.x, inputs.addend, inputs.mask));
  });
}

__device__ void store_sums(const Sums& sums, int channel, int channels, Vector first, Vector second) {
  first = sum_over_y(first);
  second = sum_over_y(second);
  if (threadIdx.y > 0 || channel >= channels) return;
  store(sums.values + 2 * blockIdx.y * channels + channel, first);
  store(sums.values + (2 * blockIdx.y + 1) * channels + channel, second);
}

// The two sums of one channel, over all rows.
struct Totals {
  double first, second;

  __device__ Totals operator+(Totals other) const { return {first + other.first, second + other.second}; }
};

// Adds up the partial sums. The threads with threadIdx.y = 0 get the result.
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
  return sum_over_y(totals);
}

// A channel's parameter, from a pointer that may be null. Loading these before `totals_of` hides their latency.
template <class T>
__device__ float parameter(const T* source, int channel, int channels, float absent = 0) {
  return source && channel < channels ? load_scalar(source + channel) : absent;
}

KERNEL_TWO_PER_SM(Moments, job) {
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

KERNEL(Coefficients, job) {
  const Statistics& stored = job.statistics;
  const Moments& batch = stored.moments;
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  auto read = [&](auto* source, float absent) { return parameter(source, channel, job.channels, absent); };
  const float pivot = read(batch.x, 0), bias = read(job.bias, 0), gamma = read(job.gamma, 1), beta = read(job.beta, 0);
  const float means = read(stored.means, 0), variances = read(stored.variances, 0);
  const float weight = parameter(stored.weight, batch.x ? channel : 0, 1);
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
    const double normalizer = weight ? 1.0 / weight : 0.0;
    mean = means * normalizer;
    variance = variances * normalizer;
  }
  const double inv_std = rsqrt(variance + stored.eps), centre = mean - bias, scale = inv_std * gamma;
  if (job.epilogue.centre) job.epilogue.centre[channel] = centre;
  job.epilogue.scale[channel] = scale;
  job.epilogue.shift[channel] = beta - (job.epilogue.centre ? 0 : centre * scale);
  job.inv_std[channel] = inv_std;
}

// The values that an activation's backward pass reads for one Vector. `gradient` is dy times the derivative.
struct ActivationInputs {
  Loaded dy, y, x;

  ActivationInputs() = default;
  __device__ ActivationInputs(const ActivationBackward& activation, unsigned row, int channel, int channels)
      : dy(load(activation.dy + (row * activation.y_step + channel))),
        y(load_or_zero(activation.y, row * activation.y_step + channel)),
        x(load_or_zero(activation.x, row * channels + channel)) {}

  __device__ Vector gradient(const ActivationBackward& activation, ChannelAffine affine) const {
    Vector dx = dy;
    if (activation.epilogue.slope == 1) return dx;
    Vector result = activation.y ? Vector(y) : affine(x);
    EACH_ELEMENT if (!(result[e] > 0)) dx[e] *= affine.slopes[e];
    if (!isinf(activation.epilogue.ceiling)) EACH_ELEMENT if (!(result[e] < activation.epilogue.ceiling)) dx[e] = 0;
    return dx;
  }
};

KERNEL_TWO_PER_SM(ActivationGradient, job) {
  const int channel = first_channel();
  const ChannelAffine affine(job.activation.epilogue, channel, job.channels);
  Vector first = 0, second = 0;
  auto read = [&](unsigned row) { return ActivationInputs(job.activation, row, channel, job.channels); };
  each_row<true>(job, channel, read, [&](unsigned row, ActivationInputs inputs) {
    Vector x = inputs.x, gradient = inputs.gradient(job.activation, affine);
    if (job.activation_diff) store(job.activation_diff + (row * job.channels + channel), gradient);
    first = first + gradient;
    if (job.activation.epilogue.slopes) {
      gradient = inputs.dy;
      EACH_ELEMENT x[e] = min_nan(x[e], 0);
    }
    second = multiply_add(gradient, x - affine.centre, second);
  });
  if (job.sums.parts) store_sums(job.sums, channel, job.channels, first, second);
}

KERNEL(ChannelGradients, job) {
  const int channel = blockIdx.x * blockDim.x + threadIdx.x;
  auto read = [&](float* source, float absent) { return parameter(source, channel, job.channels, absent); };
  const float beta_diff = read(job.beta_diff, 0), gamma_diff = read(job.gamma_diff, 0), inv_std = read(job.inv_std, 1);
  const Totals totals = totals_of(job.sums, channel, job.channels);
  if (threadIdx.y > 0 || channel >= job.channels) return;
  if (job.beta_diff) job.beta_diff[channel] = beta_diff + totals.first;
  if (job.gamma_diff) job.gamma_diff[channel] = gamma_diff + totals.second * inv_std;
  if (job.mean_gradient) {
    job.mean_gradient[channel] = totals.first / job.rows;
    job.variance_gradient[channel] = totals.second / job.rows * inv_std * inv_std;
  }
}

KERNEL_TWO_PER_SM(InputGradient, job) {
  const int channel = first_channel();
  if (channel >= job.channels) return;
  const ChannelAffine affine(job.activation.epilogue, channel, job.channels);
  const Vector mean = load_or(job.mean_gradient, channel, 0), variance = load_or(job.variance_gradient, channel, 0);
  auto read = [&](unsigned row) { return ActivationInputs(job.activation, row, channel, job.channels); };
  each_row<false>(job, channel, read, [&](unsigned row, ActivationInputs inputs) {
    Vector gradient = inputs.gradient(job.activation, affine);
    if (job.mean_gradient) gradient = gradient - multiply_add(inputs.x - affine.centre, variance, mean);
    store(job.dx + (row * job.channels + channel), gradient * affine.scale);
  });
}
