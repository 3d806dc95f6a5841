"""The configurations of an implicit GEMM that are worth autotuning. Each is a tiling and a split-K factor.

The thresholds here are empirical, from Hopper GPUs. They only limit which configurations are timed.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from caffe_kernels.cuda.conv.jobs import OperandFormat, Tiling
from caffe_kernels.cuda.runtime.driver import MAX_GRID_YZ, MAX_STATIC_SHARED_BYTES, current_gpu_properties
from caffe_kernels.sizes import ceil_div

Config: TypeAlias = tuple[Tiling, int]

_TILE_N = (128, 96, 64, 32, 16)
WIDE_TILE_N = (256, 192)  # Only one block of such a tile fits on an SM.
_WARPGROUPS_PER_SM = 4
_MAX_K_TILES = 160  # in one float32 sum, since tensor cores round towards zero and that bias accumulates
_MIN_STAGES, _MAX_STAGES = 3, 6


class Gemm(NamedTuple):
    format: OperandFormat
    copy_width: int  # channels in each asynchronous copy
    groups: int
    rows: int
    columns: int
    k_tiles: int

    @property
    def min_split_k(self) -> int:
        return 1 if self.format.bf16_values else min(max(ceil_div(self.k_tiles, _MAX_K_TILES), 1), MAX_GRID_YZ)


def for_convolution(gemm: Gemm) -> list[Config]:
    """K is short, so it is split only if the tiles alone would leave SMs idle."""
    configs = set()
    for tiling, waves in _tilings(gemm, pipelined=True):
        splits = [n for n in (2, 3, 4, 8, 16, 32) if n * waves < (3 if n <= 3 else 1) and 2 * n <= gemm.k_tiles]
        configs |= {(tiling, max(split_k, gemm.min_split_k)) for split_k in (1, *splits)}
    return sorted(configs)


def for_weight_gradient(gemm: Gemm) -> list[Config]:
    """K is long, so it is split until the blocks make a whole number of waves, or just short of that."""
    configs = set()
    for tiling, waves in _tilings(gemm, pipelined=bool(gemm.format.bf16_values)):
        min_waves = math.ceil(gemm.min_split_k * waves)
        # Of the next few numbers of waves, the one whose last wave is fullest, with a small penalty for each.
        best_filled = max(
            range(min_waves, min_waves + 6), key=lambda target: int(target / waves) * waves / target - target / 100
        )
        for target in (min_waves - 0.5, min_waves, min_waves + 1, best_filled):
            configs.add((tiling, max(min(int(target / waves), gemm.k_tiles // 2), gemm.min_split_k)))
    return sorted(configs)


def _tilings(gemm: Gemm, pipelined: bool) -> Iterator[tuple[Tiling, float]]:
    """Each promising tiling with its waves: how many times its tiles fill the GPU, without split-K."""
    gpu, bf16 = current_gpu_properties(), gemm.format.bf16_values
    widths = _TILE_N[:-1] if bf16 else _TILE_N

    def cost(width: int) -> int:
        return ceil_div(gemm.columns, width) * (width + 32)  # Loading a tile's A costs about as much as 32 columns.

    usual, wide = min(widths, key=cost), min(WIDE_TILE_N, key=cost)
    shapes = list(itertools.product(widths[widths.index(usual) :], (1, 2) if gemm.rows > 64 else (1,)))
    if pipelined and gemm.rows > 64 and gemm.k_tiles > _MAX_STAGES and cost(wide) < cost(usual):
        shapes.append((wide, 2))
    for width, warpgroups in shapes:
        tiling = Tiling(gemm.format, gemm.copy_width, width, warpgroups, _MIN_STAGES if pipelined else 0)
        blocks_per_sm = 2 if width <= usual else 1
        # Converting float32 to 16-bit operands is arithmetic, which gains more from resident warps than from stages.
        wants_more_stages = bf16 or blocks_per_sm == 1
        if wants_more_stages and gemm.k_tiles >= _MIN_STAGES:
            stages = (gpu.shared_bytes // blocks_per_sm - 2 * MAX_STATIC_SHARED_BYTES) // tiling.stage_bytes
            tiling = tiling._replace(stages=min(max(stages, _MIN_STAGES), _MAX_STAGES))
        resident = warpgroups * blocks_per_sm if wants_more_stages else _WARPGROUPS_PER_SM
        waves = warpgroups * gemm.groups * tiling.tiles(gemm.rows, gemm.columns) / (resident * gpu.sm_count)
        # A narrower tile than usual can win only if the usual one leaves SMs idle, or in bf16 if it is half as wide.
        may_win = width >= usual or (bf16 and 2 * width >= usual) or (width > 16 and waves < 4 - warpgroups)
        if may_win and tiling.stages * tiling.stage_bytes + MAX_STATIC_SHARED_BYTES <= gpu.shared_bytes:
            yield tiling, waves
