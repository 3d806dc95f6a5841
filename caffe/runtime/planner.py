"""Divides a range of layers into stages, which are plans and the host layers between them."""

from collections import Counter
from collections.abc import Iterator, Mapping

from caffe.graph import Graph, Node, Shapes, infer_shapes
from caffe.plan import Plan, Settings
from caffe.plan.lower import imports_of
from caffe.runtime.host import HostStage
from caffe.runtime.staleness.plans import Segment
from caffe.runtime.staleness.tracker import StalenessTracker
from caffe_core import Blob
from caffe_core.overrides import collection_paused


class Planner:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob], tracker: StalenessTracker) -> None:
        self._nodes, self._blobs, self._plans, self._weights = graph.nodes, blobs, tracker.plans, tracker.weights
        self.host_stages = {node: HostStage(node, blobs) for node in graph.nodes if node.layer.on_host}
        uses = Counter(blob for layer in graph.layers for blob in layer.blobs)
        shares_statistics = any(uses[blob] > 1 for layer in graph.layers for blob in layer.written_blobs())
        self._weights_change = shares_statistics or any(node.backward for node in graph.nodes)
        self._boundaries: set[int] = set()
        self._partitions: dict[tuple[int, int], list[Segment | HostStage]] = {}

    def split_before(self, *indices: int) -> None:
        """From now on start a new plan at each of these layers, so that each side can run backward on its own."""
        self._boundaries.update(indices)
        self._partitions.clear()

    def stages(self, first: int, last: int, settings: Settings) -> Iterator[Plan | HostStage]:
        """Run each stage before asking for the next, since a host layer decides its tops' shapes as it runs."""
        for piece in self._partition(first, last):
            if isinstance(piece, HostStage):
                piece.choose_kernels(settings.uses_kernels)
                yield piece
            else:
                plan = self._plans.current(piece, settings) or self._plan(piece, settings)
                while not self._weights.prepare(plan):
                    plan = self._plan(piece, settings)
                yield plan

    def reshape(self) -> None:
        """Give every blob the shape that follows from the inputs' shapes, without planning."""
        for piece in self._partition(0, len(self._nodes) - 1):
            if isinstance(piece, HostStage):
                piece.reshape()
            else:
                self._reshape_tops(piece, infer_shapes(piece, self._input_shapes(piece)))

    def _partition(self, first: int, last: int) -> list[Segment | HostStage]:
        if (first, last) not in self._partitions:
            groups: list[list[Node]] = [[]]
            for node in self._nodes[first : last + 1]:
                if node.layer.on_host:
                    groups += [[node], []]
                elif not node.is_input:
                    if node.index in self._boundaries:
                        groups.append([])
                    groups[-1].append(node)
            self._partitions[first, last] = [self.host_stages.get(each[0]) or tuple(each) for each in groups if each]
        return self._partitions[first, last]

    def _plan(self, segment: Segment, settings: Settings) -> Plan:
        key = segment, tuple((inputs := self._input_shapes(segment)).values())
        shapes = self._plans.shapes(key) or infer_shapes(segment, inputs)
        self._reshape_tops(segment, shapes)
        blobs, kept = self._blobs, self._plans.kept
        with collection_paused():
            return self._plans.use(key, lambda: Plan(segment, shapes, blobs, kept, settings, self._weights_change))

    def _input_shapes(self, segment: Segment) -> Shapes:
        return {value: self._blobs[value.name].shape for value in imports_of(segment)}

    def _reshape_tops(self, segment: Segment, shapes: Shapes) -> None:
        for node in segment:
            for value in node.tops:
                self._blobs[value.name].reshape(*shapes[value])
