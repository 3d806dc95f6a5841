// Kernels for local response normalisation across channels. RADIUS is a constant.
// Each thread holds its neighbours in registers.

// This thread's channels of one row, indexed from its first, and at least MARGIN on each side: zeros past the ends.
template <int MARGIN>
struct Span {
  static constexpr int SIDE = (MARGIN + WIDTH - 1) / WIDTH;
  float values[(2 * SIDE + 1) * WIDTH];

  __device__ Span(const Value* row, int channel, int channels) {
#pragma unroll
    for (int piece = -SIDE; piece <= SIDE; ++piece) {
      const int at = channel + piece * WIDTH;
      Vector loaded = at >= 0 && at < channels ? load(row + at) : Loaded{};
      EACH_LANE (*this)[piece * WIDTH + lane] = loaded[lane];
    }
  }
  __device__ float& operator[](int offset) { return values[SIDE * WIDTH + offset]; }
};

#define EACH_NEIGHBOUR _Pragma("unroll") for (int near = -RADIUS; near <= RADIUS; ++near)

// (k + share * the sum of squares) to the power of -1/4
template <int MARGIN>
__device__ float fourth_root(const Lrn& job, Span<MARGIN>& x, int offset) {
  float squares = 0;
  EACH_NEIGHBOUR squares += x[offset + near] * x[offset + near];
  const float inverse_root = rsqrtf(job.k + job.share * squares);
  return inverse_root > 0 ? inverse_root * rsqrtf(inverse_root) : inverse_root;
}

KERNEL respond(const Lrn job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    Span<RADIUS> x(job.x + row * job.channels, channel, job.channels);
    Vector y;
    EACH_LANE {
      const float root = fourth_root(job, x, lane);
      y[lane] = x[lane] * root * root * root;
    }
    store(job.y + row * job.channels + channel, y);
  }
}

KERNEL respond_backward(const LrnGradient job) {
  await_previous();
  const int channel = first_channel();
  EACH_ROW(job) {
    Span<2 * RADIUS> x(job.response.x + row * job.channels, channel, job.channels);
    Span<RADIUS> direct(job.dy + row * job.channels, channel, job.channels), pulls = direct;
#pragma unroll
    for (int offset = -RADIUS; offset < WIDTH + RADIUS; ++offset) {
      const bool exists = channel + offset >= 0 && channel + offset < job.channels;
      const float root = exists ? fourth_root(job.response, x, offset) : 0;
      direct[offset] *= root * root * root;
      pulls[offset] = direct[offset] * x[offset] * (root * root) * (root * root);
    }
    Vector dx;
    EACH_LANE {
      float pull = 0;
      EACH_NEIGHBOUR pull += pulls[lane + near];
      dx[lane] = direct[lane] - 1.5f * job.response.share * x[lane] * pull;
    }
    store(job.dx + row * job.channels + channel, dx);
  }
}
