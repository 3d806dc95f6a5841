"""The ways to cut up a product on tensor cores that are worth timing: a tiling, and the blocks that share each tile."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from caffe_kernels.cuda.driver import STATIC_BYTES, current_card
from caffe_kernels.cuda.jobs import Numbers, Tiling
from caffe_kernels.sizes import ceil_div

MOST_COLUMNS = 256
_COLUMNS = (128, 96, 64, 32, 16)
_TEAMS_FOR_EACH_PROCESSOR = 4  # Half as many fit with more columns than those.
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
        return 1 if self.numbers.narrow else max(ceil_div(self.steps, _LONGEST_SUM), 1)


def for_a_short_sum(product: Product) -> list[tuple[Tiling, int]]:
    options = set()
    for tiling, waves in _tilings(product):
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
    for tiling, waves in _tilings(product):
        fewest = math.ceil(product.fewest_parts * waves)
        for filled in (fewest - 0.5, fewest, fewest + 1):
            options.add((tiling, max(min(int(filled / waves), product.steps // 2), product.fewest_parts)))
    return sorted(options)


def _tilings(product: Product) -> Iterator[tuple[Tiling, float]]:
    """Each with how many times its tiles fill the card."""
    numbers, read, groups, rows, columns, steps = product
    widths = _COLUMNS[:-1] if numbers.narrow else _COLUMNS

    def cost(width: int) -> int:
        return ceil_div(columns, width) * (width + 32)

    widest = min(widths, key=cost)
    shapes = [(width, teams) for width in widths[widths.index(widest) :] for teams in (1, 2)]
    if numbers.narrow and cost(broad := min(MOST_COLUMNS, 192, key=cost)) < cost(widest):
        shapes.append((broad, 2))
    for width, teams in shapes:
        tiling, resident = Tiling(numbers, read, width, teams, _FEWEST_STAGES), 1 if width > _COLUMNS[0] else 2
        room = current_card().shared_bytes - STATIC_BYTES
        if numbers.narrow and steps >= _FEWEST_STAGES:
            stages = (room // resident - STATIC_BYTES) // tiling.stage_bytes
            tiling = tiling._replace(stages=min(max(stages, _FEWEST_STAGES), _MOST_STAGES))
        teams_at_once = teams * resident if numbers.narrow else _TEAMS_FOR_EACH_PROCESSOR
        waves = teams * groups * tiling.tiles(rows, columns) / (teams_at_once * current_card().processors)
        fits = tiling.stages * tiling.stage_bytes <= room and (teams == 1 or rows > 64)
        if fits and (
            width >= widest or (width > 16 and (waves < 4 - teams or (numbers.narrow and 2 * width >= widest)))
        ):
            yield tiling, waves
