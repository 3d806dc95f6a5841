// The logistic function.

KERNEL squash(const Squash job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    Vector x = load(job.x + row * job.channels + channel);
    EACH_LANE x[lane] = 1 / (1 + expf(-x[lane]));
    store(job.y + row * job.channels + channel, x);
  }
}

KERNEL squash_gradient(const SquashGradient job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    const Vector y = load(job.y + at);
    store(job.dx + at, load(job.dy + at) * y * (1 - y));
  }
}
