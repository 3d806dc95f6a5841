// Kernels that produce or take indices: top-k along each row, and gathering and scattering the rows of a table.
#include "rows.cuh"

using Key = unsigned long long;

// An integer that sorts by value, with NaN highest, and then by index.
__device__ Key key_of(float value, unsigned index) {
  const unsigned bits = isnan(value) ? 0x7fc00000 : value == 0 ? 0 : __float_as_uint(value);
  return Key(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | index;
}

KERNEL(TopK, job) {
  const Row row(job.rows, job.channels);
  const unsigned first = row.start - threadIdx.x;
  Key previous = ~0ull;
  for (int rank = 0; rank < job.top_k; ++rank) {
    Key best = 0;
    EACH_COLUMN(row) if (const Key key = key_of(job.x[at], at - first); key < previous) best = max(best, key);
    previous = reduce_row(best, [](Key a, Key b) { return max(a, b); });
    if (threadIdx.x || !row.end) continue;
    if (job.indices) job.indices[thread_row() * job.step + rank] = unsigned(previous);
    if (job.values) job.values[thread_row() * job.step + rank] = job.x[first + unsigned(previous)];
  }
}

KERNEL(Gather, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    const float index = job.indices[row];
    if (!in_range(index, job.limit)) job.bad_index[1] = index;
    store(job.y + (row * job.channels + channel), load(job.table + (safe_index(index, job.limit) * job.channels + channel)));
  }
}

KERNEL(ScatterAdd, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    Vector terms = load(job.terms + (row * job.channels + channel));
    EACH_ELEMENT atomicAdd(job.table + (safe_index(job.indices[row], job.limit) * job.channels + channel + e), terms[e]);
  }
}
