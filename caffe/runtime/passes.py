"""Forward and backward over a range of layers."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from caffe.graph import Graph, Node, Value
from caffe.graph.plain import run_backward
from caffe.plan import Plan, Settings
from caffe.runtime.host import HostStage
from caffe.runtime.planner import Planner
from caffe.runtime.recompute import ForwardPass
from caffe.runtime.staleness import StalenessTracker
from caffe_core import CPU, Array, Blob, Device, caffe_copy
from caffe_layers import Layer
from caffe_prototxt.errors import located, require


class Passes:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob]) -> None:
        self.graph, self.blobs, self.tracker = graph, blobs, StalenessTracker(graph, blobs)
        self.planner = Planner(graph, blobs, self.tracker)
        self._device = CPU
        self._verifying = [node for node in graph.nodes if type(node.layer).verify is not Layer.verify]

    def __del__(self) -> None:
        """The tracker and the blobs hold each other, which would keep them until the next garbage collection."""
        if hasattr(self, "tracker"):
            self.tracker.close()

    def forward(self, first: int, last: int, settings: Settings, verify: bool = True) -> None:
        """Verifying waits for the device. A caller with more work to send first may call `verify` later."""
        with self._pass(settings.device):
            self.tracker.before_forward(first, last)
            for stage in self.planner.stages(first, last, settings):
                if isinstance(stage, Plan):
                    self.tracker.begin_forward(stage)
                else:
                    self.tracker.begin("data", stage.reads["data"], stage.writes["data"])
                stage.run("data")
            self.tracker.after_forward(first, last)
            if verify:
                self.verify(first, last)

    def verify(self, first: int, last: int) -> None:
        for node in self._verifying:
            if first <= node.index <= last:
                with located(str(node.layer)):
                    node.layer.verify()

    def last_data(self, value: Value) -> Array:
        return self.tracker.last_data(value)

    def backward(self, first: int, last: int, settings: Settings) -> None:
        with self._pass(settings.device):
            self.tracker.before_backward()
            for tops, run in self._backward_work(first, last):
                self.tracker.clear_dead_ends(tops, last, self._device)
                run()

    def _backward_work(self, first: int, last: int) -> Iterator[tuple[Iterable[Value], Callable[[], None]]]:
        """Each piece of a backward pass, with the tops whose diffs it reads: a whole plan, or else one layer."""
        can_replay = functools.cache(lambda recall: self.tracker.can_replay(recall, first, last, self._device))
        index = last
        while index >= first:
            node = self.graph.nodes[index]
            recall = self.tracker.last_forward(node)
            if recall and can_replay(recall):
                if recall.plan.has_backward:
                    yield recall.plan.exports, functools.partial(self._replay, recall)
                index = recall.plan.nodes[0].index
            elif node.backward and node.layer.on_host:
                yield node.tops, functools.partial(self._host_backward, self.planner.host_stages[node])
            elif node.backward:
                yield node.tops, functools.partial(self._plain_backward, node, recall, partial=first > 0)
                self.planner.cut_before(first, last + 1)
            index -= 1

    def _replay(self, recall: ForwardPass) -> None:
        self.tracker.begin_backward(recall)
        recall.plan.run("diff")

    def _host_backward(self, stage: HostStage) -> None:
        stage.replace_data(self.tracker.replaced_inputs(stage.node))
        self.tracker.begin("diff", stage.reads["diff"], stage.writes["diff"])
        stage.run("diff")

    @contextmanager
    def _pass(self, device: Device) -> Iterator[None]:
        if device != self._device:
            self._device = device
            for node in self.graph.nodes:
                node.layer.device = device
        with device.active():
            self.tracker.before_pass()
            try:
                yield
            finally:
                self.tracker.after_pass()

    def _plain_backward(self, node: Node, recall: ForwardPass | None, partial: bool) -> None:
        """As in pycaffe, a `partial` pass may come before any forward one, and then takes the blobs as they are."""
        with located(str(node.layer)):
            require(recall or partial, "backward needs a forward pass first")
            for value in node.bottoms + node.tops:
                unchanged = not recall or self.blobs[value.name].shape == recall.shapes[value]
                require(unchanged, f"'{value.name}' was reshaped since the forward pass; run forward again")
            tops = [self.blobs[value.name] for value in node.tops]
            self.tracker.begin("diff", tops, ())
            if recall:
                if replaced := self.tracker.replaced_inputs(node):
                    self.planner.cut_before(node.index, node.index + 1)  # Next time its neighbours keep their kernels.
                results = recall.plain_backward(node, node.layer, tops, replaced)
            else:
                bottoms = [self.blobs[value.name] for value in node.bottoms]
                self.tracker.begin("data", bottoms, ())
                results = [blob.alias(blob.shape, own_diff=True) for blob in bottoms]
                run_backward(node.layer, tops, node.propagate_down, results)
            for value, result in zip(node.bottoms, results, strict=True):
                if value.needs_diff:
                    self.tracker.begin("diff", (), [blob := self.blobs[value.name]])
                    caffe_copy(result.view("diff", self._device), blob.overwritten_view("diff", self._device))
