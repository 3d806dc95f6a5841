// The logistic function.

KERNEL squash(const Squash job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) store(job.y + row * job.channels + channel, logistic(load(job.x + row * job.channels + channel)));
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
