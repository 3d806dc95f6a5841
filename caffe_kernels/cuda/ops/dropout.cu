// Dropout. The mask is a hash of the seed, the pass's number and each element's NCHW index, so it is never stored.

// One round of random_bits in caffe_core/random.py.
__device__ unsigned mix(unsigned bits) {
  bits = (bits ^ bits >> 16) * 0x7FEB352Du;
  bits = (bits ^ bits >> 15) * 0x846CA68Bu;
  return bits ^ bits >> 16;
}

KERNEL(AdvanceCounter, job) {
  job.counter[1] += 1;
}

KERNEL(Dropout, job) {
  const int channel = first_channel();
  const unsigned seed = job.counter[0], pass = job.counter[1];
  EACH_ROW(job) {
    const unsigned first = (row / job.area * job.channels + channel) * job.area + row % job.area;
    Vector x = load(job.x + row * job.channels + channel);
    EACH_ELEMENT x[e] *= mix(mix((first + e * job.area) ^ seed) ^ pass) >= (unsigned)job.threshold ? job.scale : 0.f;
    store(job.y + row * job.channels + channel, x);
  }
}
