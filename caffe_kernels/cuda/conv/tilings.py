"""The ways to cut up a product on tensor cores that are worth timing: a tiling, and the blocks that share each tile."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from caffe_kernels.cuda.conv.jobs import Numbers, Tiling
from caffe_kernels.cuda.runtime.driver import MOST_BLOCKS_DOWN, STATIC_BYTES, current_gpu_properties
from caffe_kernels.sizes import ceil_div

_COLUMNS = (128, 96, 64, 32, 16)
_BROAD_COLUMNS = (256, 192)  # Only one such block fits on a processor.
MOST_COLUMNS = max(_BROAD_COLUMNS)
_TEAMS_FOR_EACH_PROCESSOR = 4
_LONGEST_SUM = 160  # steps; tensor cores round each sum towards zero, which adds up
_FEWEST_STAGES, _MOST_STAGES = 3, 6


class Product(NamedTuple):
    numbers: Numbers
    read: int
    groups: int
    rows: int
    columns: int
    steps: int

    @property
    def fewest_parts(self) -> int:
        return 1 if self.numbers.narrow else min(max(ceil_div(self.steps, _LONGEST_SUM), 1), MOST_BLOCKS_DOWN)


def for_a_short_sum(product: Product) -> list[tuple[Tiling, int]]:
    options = set()
    for tiling, waves in _tilings(product, queued=True):
        shares = [parts for parts in (2, 3, 4, 8, 16, 32) if parts * waves < (3 if parts <= 3 else 1)]
        options |= {
            (tiling, max(parts, product.fewest_parts))
            for parts in (1, *shares)
            if parts == 1 or 2 * parts <= product.steps
        }
    return sorted(options)


def for_a_long_sum(product: Product) -> list[tuple[Tiling, int]]:
    """The parts fill the card a whole number of times, or just short of that."""
    options = set()
    for tiling, waves in _tilings(product, queued=bool(product.numbers.narrow)):
        fewest = math.ceil(product.fewest_parts * waves)
        fullest = max(range(fewest, fewest + 6), key=lambda filled: int(filled / waves) * waves / filled - filled / 100)
        for filled in (fewest - 0.5, fewest, fewest + 1, fullest):
            options.add((tiling, max(min(int(filled / waves), product.steps // 2), product.fewest_parts)))
    return sorted(options)


def _tilings(product: Product, queued: bool) -> Iterator[tuple[Tiling, float]]:
    """Each with how many times its tiles fill the card."""
    card, narrow = current_gpu_properties(), product.numbers.narrow
    widths = _COLUMNS[:-1] if narrow else _COLUMNS

    def cost(width: int) -> int:
        return ceil_div(product.columns, width) * (width + 32)

    usual, broad = min(widths, key=cost), min(_BROAD_COLUMNS, key=cost)
    shapes = [(width, teams) for width in widths[widths.index(usual) :] for teams in (1, 2)[: 1 + (product.rows > 64)]]
    if queued and product.rows > 64 and product.steps > _MOST_STAGES and cost(broad) < cost(usual):
        shapes.append((broad, 2))
    for width, teams in shapes:
        tiling, blocks = (
            Tiling(product.numbers, product.read, width, teams, queued * _FEWEST_STAGES),
            1 + (width <= usual),
        )
        if (narrow or blocks == 1) and product.steps >= _FEWEST_STAGES:  # Rounding wants many teams, not a long queue.
            stages = (card.shared_bytes // blocks - 2 * STATIC_BYTES) // tiling.stage_bytes
            tiling = tiling._replace(stages=min(max(stages, _FEWEST_STAGES), _MOST_STAGES))
        teams_at_once = teams * blocks if narrow or blocks == 1 else _TEAMS_FOR_EACH_PROCESSOR
        waves = teams * product.groups * tiling.tiles(product.rows, product.columns) / (teams_at_once * card.processors)
        has_chance = width >= usual or (narrow and 2 * width >= usual) or (width > 16 and waves < 4 - teams)
        if has_chance and tiling.stages * tiling.stage_bytes + STATIC_BYTES <= card.shared_bytes:
            yield tiling, waves
