// The kernel that undoes a pooling, given its positions.

KERNEL scatter(const Scatter job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned own = row * job.channels + channel;
    Vector positions = load(job.positions + own), values = load_or(job.gathers ? nullptr : job.x, own, 0);
    EACH_LANE {
      if (job.bad_index && !is_inside(positions[lane], job.plane_area)) job.bad_index[1] = positions[lane];
      const unsigned placed = (row / job.area * job.plane_area + inside(positions[lane], job.plane_area)) * job.channels + channel + lane;
      if (job.gathers) values[lane] = job.x[placed];
      else job.y[placed] = values[lane];
    }
    if (job.gathers) store(job.y + own, values);
  }
}
