// Depthwise convolution's forward pass and data gradient.
#include "depthwise.cuh"

KERNEL_TWO_PER_SM(Depthwise, job) {
  const int channel = first_channel();
  const Epilogue& epilogue = job.epilogue;
  EACH_ROW(job) {
    const Patch patch(job, row, channel);
    const ChannelAffine prologue(job.prologue, channel, job.channels), affine(epilogue, channel, job.channels);
    Vector sums[PATCH_H][PATCH_W];
    EACH_PIXEL {
      sums[i][j] = 0;
      EACH_TAP if (Down::contributes(i, r) && Across::contributes(j, s)) {
        const Vector weight = load(job.filters + ((r * KERNEL_W + s) * job.channels + channel));
        sums[i][j] = multiply_add(patch.input(i, j, r, s, prologue), weight, sums[i][j]);
      }
    }
    if (HAS_EPILOGUE) EACH_PIXEL {
      const unsigned at = patch.pixel(i, j).at;
      sums[i][j] = apply_epilogue(epilogue, affine, sums[i][j], load_or_zero(epilogue.addend, at), load_or_zero(epilogue.mask, at));
    }
    EACH_PIXEL if (const Pixel pixel = patch.pixel(i, j); pixel.exists) store(job.y + pixel.at, sums[i][j]);
  }
}
