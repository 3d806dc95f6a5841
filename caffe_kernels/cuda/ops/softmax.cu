// Softmax along each row, and its gradient.
#include "rows.cuh"

KERNEL(Softmax, job) {
  const Row row(job.rows, job.channels);
  float largest = MINUS_INFINITY, total = 0;
  EACH_COLUMN(row) largest = fmaxf(largest, job.x[at]);
  largest = reduce_row(largest, [](float a, float b) { return fmaxf(a, b); });
  EACH_COLUMN(row) total += expf(job.x[at] - largest);
  total = sum_row(total);
  EACH_COLUMN(row) job.y[at] = expf(job.x[at] - largest) / total;
}

KERNEL(SoftmaxGradient, job) {
  const Row row(job.rows, job.channels);
  float dot = 0;
  EACH_COLUMN(row) dot += job.y[at] * job.dy[at];
  dot = sum_row(dot);
  EACH_COLUMN(row) job.dx[at] = job.y[at] * (job.dy[at] - dot);
}
