"""The `test-layer` command: checking layers' gradients and kernels. Every check ends in a `Check`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from caffe_cli.inputs.differences import Element


@dataclass(frozen=True)
class Check:
    part: str  # what was compared, such as "bottom 0"
    error: float
    tolerance: float
    obstacle: str | None = None  # why the check could not be made
    worst: Element | None = None

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance and not self.obstacle


def worst(checks: Iterable[Check]) -> Check | None:
    def severity(check: Check) -> tuple[bool, bool, float]:
        return not check.passed, not check.obstacle, math.inf if math.isnan(check.error) else check.error

    return max(checks, key=severity, default=None)
