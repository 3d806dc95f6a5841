"""The plans that a net has made, for as long as they are valid."""

from collections.abc import Callable

from caffe.graph import Node, Shapes, Value
from caffe.plan import Plan, Settings
from caffe_core import Shape

Segment = tuple[Node, ...]  # consecutive layers that one plan runs
Key = tuple[Segment, tuple[Shape, ...]]  # a segment, and the shapes of its inputs

MAX_SPARE_PLANS = 16
MAX_SPARE_BYTES = 1 << 30  # Plans for earlier shapes and segments are dropped, oldest first, beyond either limit.


class PlanCache:
    def __init__(self) -> None:
        self.kept: set[Value] = set()  # intermediate values that the user has read, which new plans do not fuse away
        self._settings: Settings | None = None
        self._plans: dict[Key, Plan] = {}  # least recently used first
        self._in_use: dict[Segment, Plan] = {}  # All other plans are spares.
        self._current: dict[Segment, Plan] = {}  # the plans in use that were chosen since the last reshape
        self._segment_of: dict[Node, Segment] = {}

    def clear(self) -> None:
        for plans in (self._plans, self._in_use, self._current):
            plans.clear()

    def after_reshape(self) -> None:
        self._current.clear()

    def keep(self, value: Value) -> None:
        if value not in self.kept:
            self.kept.add(value)
            self.clear()

    def current(self, segment: Segment, settings: Settings) -> Plan | None:
        """The plan that last ran the segment, if no shape or setting has changed since."""
        if settings is not self._settings and settings != self._settings:
            self._settings = settings
            self.clear()
        return self._current.get(segment)

    def shapes(self, key: Key) -> Shapes | None:
        return self._plans[key].shapes if key in self._plans else None

    def use(self, key: Key, make: Callable[[], Plan]) -> Plan:
        """Find or make the plan for `key`. The plans that ran any of its layers before become spares."""
        segment, _ = key
        # Going by `id` avoids hashing a long segment once for each of its layers.
        for overlapping in {id(other): other for other in map(self._segment_of.get, segment) if other}.values():
            self._in_use.pop(overlapping, None)
            self._current.pop(overlapping, None)
        self._segment_of.update(dict.fromkeys(segment, segment))
        plan = self._plans.pop(key, None)
        if len(self._plans) > len(self._in_use):
            self._drop_spares()
        self._plans[key] = self._in_use[segment] = self._current[segment] = plan = plan or make()
        return plan

    def _drop_spares(self) -> None:
        in_use = set(self._in_use.values())
        spares = [key for key, plan in self._plans.items() if plan not in in_use]
        while len(spares) > MAX_SPARE_PLANS or sum(self._plans[key].nbytes for key in spares) > MAX_SPARE_BYTES:
            del self._plans[spares.pop(0)]
