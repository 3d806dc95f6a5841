"""Cutting a range of layers into stages, and finding or making the plan for each at the blobs' shapes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from caffe.graph import Graph, Node, Shapes, infer_shapes
from caffe.plan import Plan, Settings
from caffe.plan.lower import imports_of
from caffe.runtime.garbage import collection_paused
from caffe.runtime.host import HostStage
from caffe.runtime.staleness import StalenessTracker
from caffe_core import Blob, Shape

Run = tuple[Node, ...]  # layers with no host layer among them

MAX_SPARE_PLANS = 16
MAX_SPARE_BYTES = 1 << 30  # Plans for earlier shapes and ranges are dropped, oldest first, beyond either limit.


class Planner:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob], tracker: StalenessTracker) -> None:
        self.graph, self.blobs, self.tracker = graph, blobs, tracker
        self.host_stages = {node: HostStage(node, blobs) for node in graph.nodes if node.layer.on_host}
        uses = Counter(blob for node in graph.nodes for blob in node.layer.blobs)
        shares_statistics = any(uses[blob] > 1 for node in graph.nodes for blob in node.layer.written_blobs())
        self._weights_change = shares_statistics or any(node.backward for node in graph.nodes)
        self._cuts: set[int] = set()
        self._pieces: dict[tuple[int, int], list[Run | HostStage]] = {}
        self._valid_for: tuple[Settings, int] | None = None
        self._plans: dict[tuple[Run, tuple[Shape, ...]], Plan] = {}  # least recently used first
        self._current: dict[Run, tuple[Plan, int]] = {}  # with the version of the shapes that it was found for
        self._runs: dict[Node, Run] = {}  # the latest that each layer was planned in

    def cut_before(self, *indices: int) -> None:
        """End plans there from now on, so that the layers on each side can run backward on their own."""
        self._cuts.update(indices)
        self._pieces.clear()

    def stages(self, first: int, last: int, settings: Settings) -> Iterator[Plan | HostStage]:
        """Run each before asking for the next: a host layer decides its tops' shapes as it runs."""
        for piece in self._cut(first, last):
            if isinstance(piece, HostStage):
                piece.tune(settings.uses_kernels)
                yield piece
            else:
                plan = self._plan(piece, settings)
                while not self.tracker.prepare(plan):
                    plan = self._plan(piece, settings)
                yield plan

    def reshape(self) -> None:
        """Give every blob the shape that follows from the inputs', without planning."""
        for piece in self._cut(0, len(self.graph.nodes) - 1):
            if isinstance(piece, HostStage):
                piece.reshape()
            else:
                self._reshape_blobs(piece, self._infer(piece))

    def _cut(self, first: int, last: int) -> list[Run | HostStage]:
        if (first, last) not in self._pieces:
            groups: list[list[Node]] = [[]]
            for node in self.graph.nodes[first : last + 1]:
                if node.layer.on_host:
                    groups += [[node], []]
                elif not node.is_input:
                    groups += [[]] * (node.index in self._cuts)
                    groups[-1].append(node)
            self._pieces[first, last] = [self.host_stages.get(group[0]) or tuple(group) for group in groups if group]
        return self._pieces[first, last]

    def _plan(self, run: Run, settings: Settings) -> Plan:
        self._drop_outdated(settings)
        if run in self._current and self._current[run][1] == self.tracker.shapes_version:
            return self._current[run][0]
        key = run, tuple(self.blobs[value.name].shape for value in imports_of(run))
        shapes = self._plans[key].shapes if key in self._plans else self._infer(run)
        self._reshape_blobs(run, shapes)
        self._drop_outdated(settings)
        for overlapping in {id(other): other for other in map(self._runs.get, run) if other}.values():
            self._current.pop(overlapping, None)
        self._runs.update(dict.fromkeys(run, run))
        plan = self._plans.pop(key, None)
        self._drop_spares()
        with collection_paused():
            plan = plan or Plan(run, shapes, self.blobs, self.tracker.kept, settings, self._weights_change)
        self._plans[key], self._current[run] = plan, (plan, self.tracker.shapes_version)
        return plan

    def _infer(self, run: Run) -> Shapes:
        return infer_shapes(run, {value: self.blobs[value.name].shape for value in imports_of(run)})

    def _reshape_blobs(self, nodes: Sequence[Node], shapes: Shapes) -> None:
        for node in nodes:
            for value in node.tops:
                self.blobs[value.name].reshape(*shapes[value])

    def _drop_outdated(self, settings: Settings) -> None:
        if self._valid_for != (settings, self.tracker.plans_version):
            self._valid_for = settings, self.tracker.plans_version
            self._plans.clear()
            self._current.clear()

    def _drop_spares(self) -> None:
        if len(self._plans) == len(self._current):
            return
        in_use = {plan for plan, _ in self._current.values()}
        spares = [key for key, plan in self._plans.items() if plan not in in_use]
        while len(spares) > MAX_SPARE_PLANS or sum(self._plans[key].nbytes for key in spares) > MAX_SPARE_BYTES:
            del self._plans[spares.pop(0)]
