// Local response normalisation across channels, with beta = 3/4. The window's RADIUS is a compile-time constant.

// This thread's channels of one row, in registers, with a halo of at least MARGIN on each side that is zero past the row's ends.
template <int MARGIN>
struct WithHalo {
  static constexpr int HALO_VECTORS = (MARGIN + WIDTH - 1) / WIDTH;
  float values[(2 * HALO_VECTORS + 1) * WIDTH];

  __device__ WithHalo(const Value* row, int channel, int channels) {
#pragma unroll
    for (int vector = -HALO_VECTORS; vector <= HALO_VECTORS; ++vector) {
      const int at = channel + vector * WIDTH;
      Vector loaded = at >= 0 && at < channels ? load(row + at) : Loaded{};
      EACH_ELEMENT (*this)[vector * WIDTH + e] = loaded[e];
    }
  }
  __device__ float& operator[](int offset) { return values[HALO_VECTORS * WIDTH + offset]; }
};

#define EACH_NEIGHBOUR _Pragma("unroll") for (int near = -RADIUS; near <= RADIUS; ++near)

// (k + alpha / n * the sum of the window's squares) to the power of -1/4.
template <int MARGIN>
__device__ float inverse_fourth_root(const Lrn& job, WithHalo<MARGIN>& x, int offset) {
  float squares = 0;
  EACH_NEIGHBOUR squares += x[offset + near] * x[offset + near];
  const float inverse_root = rsqrtf(job.k + job.alpha_over_n * squares);
  return inverse_root > 0 ? inverse_root * rsqrtf(inverse_root) : inverse_root;
}

KERNEL(Lrn, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    WithHalo<RADIUS> x(job.x + row * job.channels, channel, job.channels);
    Vector y;
    EACH_ELEMENT {
      const float root = inverse_fourth_root(job, x, e);
      y[e] = x[e] * root * root * root;
    }
    store(job.y + row * job.channels + channel, y);
  }
}

KERNEL(LrnGradient, job) {
  const int channel = first_channel();
  EACH_ROW(job) {
    WithHalo<2 * RADIUS> x(job.lrn.x + row * job.channels, channel, job.channels);
    WithHalo<RADIUS> direct(job.dy + row * job.channels, channel, job.channels), cross_terms = direct;
#pragma unroll
    for (int offset = -RADIUS; offset < WIDTH + RADIUS; ++offset) {
      const bool exists = channel + offset >= 0 && channel + offset < job.channels;
      const float root = exists ? inverse_fourth_root(job.lrn, x, offset) : 0;
      direct[offset] *= root * root * root;
      cross_terms[offset] = direct[offset] * x[offset] * (root * root) * (root * root);
    }
    Vector dx;
    EACH_ELEMENT {
      float cross = 0;
      EACH_NEIGHBOUR cross += cross_terms[e + near];
      dx[e] = direct[e] - 1.5f * job.lrn.alpha_over_n * x[e] * cross;
    }
    store(job.dx + row * job.channels + channel, dx);
  }
}
