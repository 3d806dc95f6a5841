// Kernels for the loss of a softmax's probabilities, and for accuracy.

constexpr float SMALLEST_PROBABILITY = 1.17549435e-38f;

struct Tally {
  float loss, count, lowest, highest;
};

__device__ inline Tally operator+(Tally a, Tally b) {
  return {a.loss + b.loss, a.count + b.count, smaller(a.lowest, b.lowest), larger(a.highest, b.highest)};
}

__device__ inline bool counts(const Predictions& predictions, float label) { return truncf(label) != predictions.ignored; }

__device__ inline int beaten(const float* scores, int classes, float own) {
  int count = 0;
#pragma unroll 16
  for (int index = 0; index < classes; ++index) count += scores[index] < own;
  return count;
}

KERNEL tally_losses(const PartialLosses job) {
  await_previous();
  const int channel = first_channel();
  const Predictions& predictions = job.predictions;
  Tally tally = {};
  EACH_ROW(job) {
    const float label = predictions.labels[row], *scores = predictions.probabilities + row * predictions.classes, own = scores[inside(label, predictions.classes)];
    const float loss = job.top_k ? predictions.classes - beaten(scores, predictions.classes, own) <= job.top_k : -logf(larger(own, SMALLEST_PROBABILITY));
    if (counts(predictions, label)) tally = tally + Tally{loss, 1, label, label};
  }
  tally = sum_down(tally);
  if (threadIdx.y == 0) reinterpret_cast<Tally*>(job.partials)[blockIdx.y] = tally;
}

KERNEL total_loss(const TotalLoss job) {
  await_previous();
  const int channel = first_channel();
  Tally tally = {};
  EACH_ROW(job) tally = tally + reinterpret_cast<const Tally*>(job.partials)[row];
  tally = sum_down(tally);
  if (threadIdx.y) return;
  const float divisor = job.fixed_divisor ? job.fixed_divisor : fmaxf(tally.count, 1);
  job.bad_index[0] = tally.lowest;
  job.bad_index[1] = tally.highest;
  job.bad_index[2] = job.classes;
  *job.divisor = divisor;
  *job.loss = tally.loss / divisor;
}

KERNEL loss_gradient(const LossGradient job) {
  await_previous();
  const int channel = first_channel();
  const Predictions& predictions = job.predictions;
  const float each = *job.dy / *job.divisor;
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    const float label = predictions.labels[row];
    Vector errors = load(predictions.probabilities + at);
    EACH_LANE errors[lane] -= channel + lane == inside(label, predictions.classes);
    store(job.dx + at, counts(predictions, label) ? errors * each : 0);
  }
}
