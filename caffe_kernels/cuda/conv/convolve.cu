// Convolution's forward pass and data gradient as an implicit GEMM. Operand A is the im2col matrix, with a row for each
// output pixel. Operand B is the packed filters, with a column for each output channel.
#include "mma.cuh"
#include "pipeline.cuh"
#include "mma_bf16.cuh"
#include "mma_fp32.cuh"
#include "epilogue.cuh"

constexpr int COLUMN_CELLS = COMPONENTS * TILE_K / 8, CELLS = TILE_N * COLUMN_CELLS;  // 16-byte cells in one k-tile of B

// Lowers a row's scale, and its accumulators with it, if a new value would overflow fp16. That is rare after the first k-tile.
__device__ void rescale_rows(const float4 (&values)[2][2], float (&row_scales)[2], Accumulators& acc) {
  auto magnitude = [](float4 four) { return fabsf(four.x) + fabsf(four.y) + fabsf(four.z) + fabsf(four.w); };
  float largest[2];  // A sum of magnitudes is close enough, and cheaper than a maximum.
  UNROLLED(row, 2) largest[row] = magnitude(values[0][row]) + magnitude(values[1][row]);
  if (!__any_sync(~0u, fmaxf(largest[0] * row_scales[0], largest[1] * row_scales[1]) > 0x1p15f)) return;
  UNROLLED(row, 2) {
    UNROLLED(bit, 2) largest[row] = fmaxf(largest[row], __shfl_xor_sync(~0u, largest[row], 1 << bit));
    const float scale = fminf(row_scales[row], scale_for(largest[row])), change = scale * inverse(row_scales[row]);
    UNROLLED(panel, TILE_N / 8) UNROLLED(i, 2) acc.sums[panel][row][i] *= change;
    row_scales[row] = scale;
  }
}

// For float32 values: loads operand A from the stage, scales and splits it, and starts the k-tile's MMAs.
__device__ void split_and_start_mma(Accumulators& acc, unsigned stage, float (&row_scales)[2], bool scales_inputs, const float* input_scales) {
  float4 values[2][2];
  UNROLLED(half, 2) UNROLLED(row, 2) values[half][row] = *in_shared<float4>(stage + swizzled(first_row() + 8 * row, 64 * half + 16 * quad_lane()));
  if (scales_inputs) UNROLLED(half, 2) {
    const float4 scales = reinterpret_cast<const float4*>(input_scales)[4 * half + quad_lane()];
    for (float4& four : values[half]) four = {four.x * scales.x, four.y * scales.y, four.z * scales.z, four.w * scales.w};
  }
  if (FP16) rescale_rows(values, row_scales, acc);
  FragmentA fragment;
  UNROLLED(half, 2) UNROLLED(row, 2) {
    const float4 four = values[half][row];
    const float scale = FP16 ? row_scales[row] : 1;
    fragment[2 * half][row] = SplitPair(four.x * scale, four.y * scale), fragment[2 * half + 1][row] = SplitPair(four.z * scale, four.w * scale);
  }
  start_mma(acc, fragment, in_shared<PanelB>(stage + TILE_M * LINE_BYTES));
}

MMA_KERNEL(Convolve, job) {
  const KRange k_tiles(job.k_tiles, job.k_tiles_per_split);
  TileOrigin origin(job);

  // Each lane works out the window of one of its warp's 16 rows. Shuffles then give it those of the rows that it copies and stores.
  int target;
  const PixelWindow window = window_of(job.im2col, origin.row + threadIdx.x / 32 * 16 + threadIdx.x % 16, job.im2col.pools, job.depth, target);
  PixelWindow windows[LINES_PER_THREAD];
  UNROLLED(i, LINES_PER_THREAD) windows[i] = {__shfl_sync(~0u, window.offset, thread_line(i) % 16), __shfl_sync(~0u, window.outside, thread_line(i) % 16)};
  UNROLLED(row, 2) origin.targets[row] = __shfl_sync(~0u, target, first_row() % 16 + 8 * row);

  // Columns past the last filter read whatever follows in memory, and their results are never stored.
  const int k_tile_cells = (job.outputs + INTERLEAVE - 1) / INTERLEAVE * INTERLEAVE * COLUMN_CELLS;
  const uint4* filters = reinterpret_cast<const uint4*>(job.filters) + (size_t)blockIdx.y * job.k_tiles * k_tile_cells + origin.column * COLUMN_CELLS;
  auto tap_of = [&](int k_tile) { return __ldg(reinterpret_cast<const int2*>(job.taps) + (min(k_tile, job.k_tiles) * CHUNKS_PER_LINE + thread_chunk())); };
  auto fetch = [&](int k_tile, unsigned stage, int2 tap) {
    UNROLLED(i, LINES_PER_THREAD) gather(stage, i, job.im2col.geometry.x, windows[i], tap);
    const unsigned cell = stage + TILE_M * LINE_BYTES + (BF16_VALUES ? swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16) : 16 * threadIdx.x);
    const uint4* source = filters + (size_t)k_tile * k_tile_cells + threadIdx.x;
    UNROLLED(i, (CELLS + BLOCK_THREADS - 1) / BLOCK_THREADS) {
      if ((i + 1) * BLOCK_THREADS <= CELLS || i * BLOCK_THREADS + threadIdx.x < CELLS) copy_or_zero<16>(cell + 16 * BLOCK_THREADS * i, source + BLOCK_THREADS * i, true);
    }
  };

  int2 taps[PREFETCH + 1];
  UNROLLED(i, PREFETCH + 1) taps[i] = tap_of(k_tiles.first + i);
  prefetch_filters<16 * CELLS>(job, k_tiles, filters, 16 * k_tile_cells);
  prefetch_tile(job, origin, job.epilogue.mask);
  const bool adds_last = job.epilogue.adds_last;
  if (FP16 || adds_last) prefetch_tile(job, origin, job.epilogue.addend);
  wait_for_previous_kernel();
  const bool scales_inputs = FP16 && job.input_scales.in_use[blockIdx.y];
  UNROLLED(i, PREFETCH) {
    if (k_tiles.first + i < k_tiles.end) fetch(k_tiles.first + i, stage_address(i), taps[i]);
    commit_copies();
  }

  // Unscaled accumulators start from the bias and the addend, since the block must wait for the first copies anyway.
  Accumulators acc = {};
  if (!FP16 && blockIdx.z == 0) {
    if (!adds_last) add_addend(job, origin, acc);
    descale_and_shift(job, origin, acc);
  }
  float row_scales[2] = {MAX_SCALE, MAX_SCALE};
  auto fetch_next = [&](int k_tile, unsigned stage) { fetch(k_tile, stage, taps[PREFETCH]), taps[PREFETCH] = tap_of(k_tile + 1); };
  mainloop(acc, k_tiles, fetch_next, [&](int k_tile, unsigned stage) {
    const float* input_scales = job.input_scales.values + (blockIdx.y * job.k_tiles + k_tile) * TILE_K;
    BF16_VALUES ? start_mma<false>(acc, stage) : split_and_start_mma(acc, stage, row_scales, scales_inputs, input_scales);
  });
  if (FP16) UNROLLED(panel, TILE_N / 8) UNROLLED(row, 2) UNROLLED(i, 2) acc.sums[panel][row][i] *= inverse(row_scales[row] * HEADROOM);
  if (gridDim.z > 1 && !reduce_split_k(job, origin, acc)) return;
  if (FP16) descale_and_shift(job, origin, acc);
  if (FP16 && !adds_last) add_addend(job, origin, acc);
  activate(job, origin, acc);
  if (adds_last) add_addend(job, origin, acc);
  if (job.im2col.pools) max_pool(origin, acc);
  store_tile(job, origin, acc);  // The epilogue's loads all come first, because the compiler cannot move one past a store.
}
