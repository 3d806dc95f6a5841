// Resizing and cropping: each output pixel is a weighted sum of the input pixels that two tables list, one for each axis.

KERNEL(Resample, job) {
  const int channel = first_channel();
  const ResampleAxis &down = job.down, &across = job.across;
  EACH_ROW(job) {
    const unsigned line = row / across.outputs, image = line / down.outputs, i = line % down.outputs, j = row % across.outputs;
    const unsigned first = across.starts[j], end = across.starts[j + 1];
    Vector total = 0;
    for (unsigned r = down.starts[i]; r < down.starts[i + 1]; ++r) {
      const Value* x = job.x + ((image * down.size + down.places[r]) * across.size * job.channels + channel);
#pragma unroll 2
      for (unsigned s = first; s < end; ++s)
        total = multiply_add(load(x + across.places[s] * job.channels), down.weights[r] * across.weights[s], total);
    }
    store(job.y + (row * job.channels + channel), total);
  }
}
