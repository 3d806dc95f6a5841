// Max unpooling, which writes each value to the position that pooling took it from, and its gradient, which gathers.

KERNEL(Scatter, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    const unsigned at = row * job.channels + channel;
    Vector positions = load(job.positions + at), values = load_or(job.gathers ? nullptr : job.x, at, 0);
    EACH_ELEMENT {
      if (job.bad_index && !in_range(positions[e], job.plane_area)) job.bad_index[1] = positions[e];
      const unsigned in_plane = (row / job.area * job.plane_area + safe_index(positions[e], job.plane_area)) * job.channels + channel + e;
      if (job.gathers) values[e] = job.x[in_plane];
      else job.y[in_plane] = values[e];
    }
    if (job.gathers) store(job.y + at, values);
  }
}
