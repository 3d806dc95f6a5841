// The kernels of SoftmaxWithLoss after its softmax, and of Accuracy.

constexpr float SMALLEST_PROBABILITY = 1.17549435e-38f;  // FLT_MIN, as in Caffe

// The sum and the count of some losses, and the range of their labels, which the host checks after the pass.
struct LossSum {
  float loss, count, lowest, highest;
};

__device__ inline LossSum operator+(LossSum a, LossSum b) {
  return {a.loss + b.loss, a.count + b.count, min_nan(a.lowest, b.lowest), max_nan(a.highest, b.highest)};
}

__device__ inline bool is_counted(const Predictions& predictions, float label) { return truncf(label) != predictions.ignored; }

__device__ inline int count_below(const float* scores, int classes, float score) {
  int count = 0;
#pragma unroll 16
  for (int index = 0; index < classes; ++index) count += scores[index] < score;
  return count;
}

KERNEL(PartialLosses, job) {
  const int channel = first_channel();
  const Predictions& predictions = job.predictions;
  LossSum sum = {};
  EACH_ROW(job) {
    const float label = predictions.labels[row], *scores = predictions.probabilities + row * predictions.classes;
    const float score = scores[safe_index(label, predictions.classes)];
    const float loss = job.top_k ? predictions.classes - count_below(scores, predictions.classes, score) <= job.top_k : -logf(max_nan(score, SMALLEST_PROBABILITY));
    if (is_counted(predictions, label)) sum = sum + LossSum{loss, 1, label, label};
  }
  sum = sum_over_y(sum);
  if (threadIdx.y == 0) reinterpret_cast<LossSum*>(job.partials)[blockIdx.y] = sum;
}

KERNEL(TotalLoss, job) {
  const int channel = first_channel();
  LossSum sum = {};
  EACH_ROW(job) sum = sum + reinterpret_cast<const LossSum*>(job.partials)[row];
  sum = sum_over_y(sum);
  if (threadIdx.y) return;
  const float divisor = job.fixed_divisor ? job.fixed_divisor : fmaxf(sum.count, 1);
  job.bad_index[0] = sum.lowest;
  job.bad_index[1] = sum.highest;
  job.bad_index[2] = job.classes;
  *job.divisor = divisor;
  *job.loss = sum.loss / divisor;
}

KERNEL(LossGradient, job) {
  const int channel = first_channel();
  const Predictions& predictions = job.predictions;
  const float scale = *job.dy / *job.divisor;
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    const float label = predictions.labels[row];
    Vector errors = load(predictions.probabilities + at);
    EACH_ELEMENT errors[e] -= channel + e == safe_index(label, predictions.classes);
    store(job.dx + at, is_counted(predictions, label) ? errors * scale : 0);
  }
}
