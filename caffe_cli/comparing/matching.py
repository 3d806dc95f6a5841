"""Finding the steps of two runs that do the same layers, however each run fused them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from caffe_cli.comparing.saved import SavedStep


class Match(NamedTuple):
    """One side is empty where only the other run has these layers."""

    a: list[SavedStep]
    b: list[SavedStep]


def match_steps(a: Sequence[SavedStep], b: Sequence[SavedStep]) -> list[Match]:
    """The smallest groups that share no layer with any other, in the order of `a` and then of `b`."""
    steps, keys = [*a, *b], _keys(a) + _keys(b)
    holders = defaultdict[Hashable, list[int]](list)
    for index, own in enumerate(keys):
        for key in own:
            holders[key].append(index)
    matches, seen = [], set[int]()
    for start in range(len(steps)):
        group, waiting = [], [start]
        while waiting:
            if (index := waiting.pop()) not in seen:
                seen.add(index)
                group.append(index)
                waiting += [other for key in keys[index] for other in holders[key]]
        if group := sorted(group):
            matches.append(Match([steps[i] for i in group if i < len(a)], [steps[i] for i in group if i >= len(a)]))
    return matches


def _keys(steps: Sequence[SavedStep]) -> list[list[Hashable]]:
    """Each step's keys: its layers' names, or for a copy its kernel and blob. Repeated names are numbered."""
    repeats = Counter[Hashable]()

    def numbered(name: Hashable) -> Hashable:
        repeats[name] += 1
        return name, repeats[name]

    return [[numbered(name) for name in step.layers or [(step.kernel, step.blob)]] for step in steps]
