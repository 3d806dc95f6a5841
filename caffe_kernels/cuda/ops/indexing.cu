// Kernels that give indices or follow them: the best of each row, and the rows of a table.
#include "rows.cuh"

using Key = unsigned long long;

// Keys are in the order of their values, with NaN on top, and then of their indices.
__device__ Key key_of(float value, unsigned index) {
  const unsigned bits = isnan(value) ? 0x7fc00000 : value == 0 ? 0 : __float_as_uint(value);
  return Key(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | index;
}

KERNEL rank_rows(const TopK job) {
  await_previous();
  const Row row(job.rows, job.channels);
  const unsigned first = row.start - threadIdx.x;
  Key taken = ~0ull;
  for (int place = 0; place < job.top_k; ++place) {
    Key best = 0;
    EACH_PLACE(row) if (const Key key = key_of(job.x[at], at - first); key < taken) best = max(best, key);
    taken = across_row(best, [](Key a, Key b) { return max(a, b); });
    if (threadIdx.x || !row.end) continue;
    if (job.indices) job.indices[own_row() * job.step + place] = unsigned(taken);
    if (job.values) job.values[own_row() * job.step + place] = job.x[first + unsigned(taken)];
  }
}

KERNEL take_rows(const Gather job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    const float index = job.indices[row];
    if (!is_inside(index, job.limit)) job.bad_index[1] = index;
    store(job.y + (row * job.channels + channel), load(job.table + (inside(index, job.limit) * job.channels + channel)));
  }
}

KERNEL add_to_rows(const ScatterAdd job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    Vector terms = load(job.terms + (row * job.channels + channel));
    EACH_LANE atomicAdd(job.table + (inside(job.indices[row], job.limit) * job.channels + channel + lane), terms[lane]);
  }
}
