"""Passes over memory that a step can spare its neighbours: Concat's copies, Split's sums and ReLU's gradient."""

import itertools
from collections.abc import Container, Sequence
from typing import NamedTuple

from caffe.graph import Shapes, Value
from caffe.plan.steps import Step
from caffe_core.ops import Alias, Concat
from caffe_kernels.binders.base import BackwardFusion, Layout


class Home(NamedTuple):
    """A value's place among the channels of another."""

    whole: Value
    start: int


class Shortcuts:
    """Values in `lasting` may be looked at, so they keep their own memory and their true diffs."""

    def __init__(self, steps: Sequence[Step], shapes: Shapes, lasting: Container[Value]) -> None:
        self._shapes, self._lasting = shapes, lasting
        self._producers = {top: step for step in steps for top in step.tops}
        self._consumers = {value: step for step in steps for value in step.bottoms}
        self._backward_turns = {value: turn for turn, value in enumerate(reversed(self._consumers))}

        self.homes: dict[Value, Home] = {}  # Data and diff lie inside those of the Concat that follows.
        self.addends: dict[Value, Value] = {}  # The diff's writer adds that of another branch of the Split.
        self.masked: set[Value] = set()  # The diff's writer applies the derivative of the ReLU before it,
        self.rectified: set[Value] = set()  # and these are the tops of such ReLUs.
        for step in steps:
            if step.op == Concat():
                self._house(step)
            elif isinstance(step.op, Alias) and step.backward:
                self._chain_branches(step)
        self._absorbed = set(self.addends.values())
        for value in filter(self._takes_inflow, self._consumers):
            if sources := self._rectifiers(value):
                self.masked.add(value)
                self.rectified.update(sources)

    def backward_fusion(self, step: Step) -> BackwardFusion:
        """Its addend is the value whose diff that is."""
        bottom = step.bottoms[0]
        return BackwardFusion(
            self.addends.get(bottom), masks=bottom in self.masked, is_masked=step.tops[0] in self.rectified
        )

    def _house(self, join: Step) -> None:
        starts = itertools.accumulate((self._shapes[value][1] for value in join.bottoms), initial=0)
        for value, start in zip(join.bottoms, starts, strict=False):
            step = self._producers[value]
            spaces = step.layout is Layout.CHANNELS_LAST and step.binder.can_space_pixels(step.op)
            alike = value.needs_diff or not step.backward  # Its diff lies as its data does, if anything reads that.
            if spaces and alike and len(self._shapes[value]) == 4 and value not in self._lasting:
                self.homes[value] = Home(join.tops[0], start)

    def _chain_branches(self, split: Step) -> None:
        for earlier, later in itertools.pairwise(sorted(self._branches(split), key=self._backward_turns.__getitem__)):
            if self._takes_inflow(later) and earlier not in self._lasting:
                self.addends[later] = earlier

    def _branches(self, split: Step) -> list[Value]:
        return [
            top for top in split.tops if top in self._consumers and self._consumers[top].backward and top.needs_diff
        ]

    def _takes_inflow(self, value: Value) -> bool:
        step = self._consumers[value]
        written = step.backward and value.needs_diff and value is step.bottoms[0]
        return written and value not in self._lasting and step.binder.takes_inflow(step.op)

    def _rectifiers(self, value: Value) -> Sequence[Value]:
        """The tops of the ReLUs whose whole diffs make up this value's, if they all gain by getting them masked."""
        step = self._producers[value]
        if value in self._lasting or value in self.homes or not step.backward:
            return ()
        if isinstance(step.op, Alias):
            unmerged = [top for top in step.tops if top not in self._absorbed]
            return self._rectifiers(step.bottoms[0]) if unmerged == [value] else ()
        if step.op == Concat():
            return (
                step.bottoms if all(part in self.homes and self._prefers_masked(part) for part in step.bottoms) else ()
            )
        return (value,) if self._prefers_masked(value) else ()

    def _prefers_masked(self, value: Value) -> bool:
        step = self._producers[value]
        return step.binder.prefers_masked(step.op)
