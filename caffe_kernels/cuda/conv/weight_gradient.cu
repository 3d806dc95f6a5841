// Convolution's gradient by the filters, from float32 values. The sum runs over the points, and columns are outputs.
#include "tiles.cuh"
#include "panels.cuh"

constexpr int CELLS_EACH = (4 * COLUMNS + BLOCK - 1) / BLOCK;

__device__ float4 read(const float* x, Point point, int2 tap) {
  float4 quad = {};  // The compiler would branch around each load.
  asm volatile("{.reg .pred p; setp.eq.u32 p, %5, 0; @p ld.global.v4.f32 {%0, %1, %2, %3}, [%4];}"
               : "+f"(quad.x), "+f"(quad.y), "+f"(quad.z), "+f"(quad.w) : "l"(x + (point.offset + tap.x)), "r"(point.outside & tap.y));
  return quad;
}

// Memory has a point's channels side by side, and tensor cores want a channel's points so.
__device__ Pair transposed(Pair pair) {
  UNROLLED(term, TERMS) asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair.terms[term]));
  return pair;
}

TENSOR_KERNEL correlate(const WeightGradient job) {
  __shared__ Panel stages[2][COLUMNS / 8];
  __shared__ Point points[2 * BLOCK];
  const ConvGeometry& geometry = job.walk.geometry;
  const int count = geometry.images * geometry.down.points * geometry.across.points;
  const Steps steps((count + STEP - 1) / STEP, job.share);
  const int across = (job.outputs + COLUMNS - 1) / COLUMNS, first_column = blockIdx.x % across * COLUMNS;
  const int warp_row = blockIdx.x / across * ROWS + first_row() / 16 * 16, eighth = first_row() % 8;
  const int2 tap = reinterpret_cast<const int2*>(job.taps)[min(warp_row, job.terms) / 4 + seat()];

  // Every thread gives_indices one point, which lasts for several steps.
  auto place = [&](int step) { return unsigned(step - steps.first) * STEP % (2 * BLOCK); };
  auto locate_ahead = [&](int step) {
    int unused;
    if (place(step) % BLOCK == 0) points[place(step) + threadIdx.x] = locate(job.walk, step * STEP + threadIdx.x, false, job.depth, unused);
  };
  float4 values[4];
  float gradients[CELLS_EACH][8];
  auto fetch = [&](int step) {
    UNROLLED(quarter, 4) values[quarter] = read(geometry.x, points[place(step) + 8 * quarter + eighth], tap);
    UNROLLED(each, CELLS_EACH) {
      // The sums of columns past the last are dropped, so any will do there.
      const int cell = each * BLOCK + threadIdx.x, point = step * STEP + cell / COLUMNS % 4 * 8;
      const float* first = job.dy + (point * job.dy_step + blockIdx.y * job.outputs + min(first_column + cell % COLUMNS, job.outputs - 1));
      if ((step + 1) * STEP <= count) UNROLLED(i, 8) gradients[each][i] = *first, first += job.dy_step;
      else UNROLLED(i, 8) gradients[each][i] = point + i < count ? first[i * job.dy_step] : 0;
    }
  };

  locate_ahead(steps.first);
  __syncthreads();
  await_previous();
  fetch(steps.first);
  Tile tile = {};
  float column_sums[CELLS_EACH] = {};
  for (int step = steps.first; step < steps.end; ++step) {
    Left left;
    UNROLLED(quarter, 4) {
      const float4 quad = values[quarter];
      left[quarter][0] = transposed(Pair(quad.x, quad.y)), left[quarter][1] = transposed(Pair(quad.z, quad.w));
    }
    UNROLLED(each, CELLS_EACH) {
      const int cell = each * BLOCK + threadIdx.x, column = cell % COLUMNS;
      if (cell < 4 * COLUMNS) stages[step % 2][column / 8].set(cell / COLUMNS, column % 8, gradients[each]);
      UNROLLED(i, 8) column_sums[each] += gradients[each][i];
    }
    locate_ahead(step + 1);
    share_factors();
    if (step + 1 < steps.end) fetch(step + 1);
    start_product(tile, left, stages[step % 2]);
    tile.await_all();
  }
  store_partials(job, tile, blockIdx.x / across * ROWS, first_column);
  if (job.column_sums && blockIdx.x < across) UNROLLED(each, CELLS_EACH) {
    const int cell = each * BLOCK + threadIdx.x, column = first_column + cell % COLUMNS;
    if (cell < 4 * COLUMNS && column < job.outputs) column_sum(job, 4 * blockIdx.z + cell / COLUMNS, column) = column_sums[each];
  }
}
