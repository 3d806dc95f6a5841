// Depthwise convolution, and its gradient by the data.
#include "patches.cuh"

HEAVY_KERNEL depthwise(const Depthwise job) {
  await_previous();
  const int channel = first_channel();
  const Epilogue& epilogue = job.epilogue;
  EACH_ROW(job) {
    const Patch patch(job, row, channel);
    const Rescaler prologue(job.prologue, channel, job.channels), rescale(epilogue, channel, job.channels);
    Vector sums[PATCH_H][PATCH_W];
    EACH_PIXEL {
      sums[i][j] = 0;
      EACH_TAP if (Down::meets(i, r) && Across::meets(j, s)) {
        const Vector weight = load(job.filters + ((r * KERNEL_W + s) * job.channels + channel));
        sums[i][j] = multiply_add(patch.tapped(i, j, r, s, prologue), weight, sums[i][j]);
      }
    }
    if (FINISHES) EACH_PIXEL {
      const unsigned at = patch.pixel(i, j).at;
      sums[i][j] = finished(epilogue, rescale, sums[i][j], load_or_zero(epilogue.addend, at), load_or_zero(epilogue.mask, at));
    }
    EACH_PIXEL if (const Pixel pixel = patch.pixel(i, j); pixel.exists) store(job.y + pixel.at, sums[i][j]);
  }
}
