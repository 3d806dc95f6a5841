// Softmax kernels.
#include "rows.cuh"

KERNEL softmax(const Softmax job) {
  await_previous();
  const Row row(job.rows, job.channels);
  float largest = MINUS_INFINITY, total = 0;
  EACH_PLACE(row) largest = fmaxf(largest, job.x[at]);
  largest = across_row(largest, [](float a, float b) { return fmaxf(a, b); });
  EACH_PLACE(row) total += expf(job.x[at] - largest);
  total = sum_across_row(total);
  EACH_PLACE(row) job.y[at] = expf(job.x[at] - largest) / total;
}

KERNEL softmax_gradient(const SoftmaxGradient job) {
  await_previous();
  const Row row(job.rows, job.channels);
  float expected = 0;
  EACH_PLACE(row) expected += job.y[at] * job.dy[at];
  expected = sum_across_row(expected);
  EACH_PLACE(row) job.dx[at] = job.y[at] * (job.dy[at] - expected);
}
