"""Forward and backward over a range of layers."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from caffe.graph import Graph, Node
from caffe.graph.plain import run_backward
from caffe.plan import Plan, Settings
from caffe.runtime.host import HostStage
from caffe.runtime.planner import Planner
from caffe.runtime.recompute import ForwardPass
from caffe.runtime.staleness.tracker import StalenessTracker
from caffe_core import CPU, Blob, Device, caffe_copy
from caffe_core.blob import PARTS, Part
from caffe_core.heap import HeapReserve
from caffe_layers import Layer
from caffe_prototxt.errors import located, require


class Passes:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob]) -> None:
        self.graph, self.blobs = graph, blobs
        self.tracker = StalenessTracker(graph, blobs)
        self.planner = Planner(graph, blobs, self.tracker)
        self._device = CPU
        self._heap = {part: HeapReserve(64 << 20) for part in PARTS}
        self._verifying = [node for node in graph.nodes if type(node.layer).verify is not Layer.verify]

    def __del__(self) -> None:
        if hasattr(self, "tracker"):
            self.tracker.close()

    def forward(self, first: int, last: int, settings: Settings, verify: bool = True) -> None:
        """`verify` waits for the GPU, so a caller with more work to queue may turn it off and call it later."""
        with self._pass("data", settings.device):
            self.tracker.before_forward(first, last)
            for stage in self.planner.stages(first, last, settings):
                if isinstance(stage, Plan):
                    self.tracker.lazy.record_forward(stage)
                else:
                    self.tracker.lazy.before_use("data", stage.reads["data"], stage.writes["data"])
                stage.run("data")
            self.tracker.edits.after_forward(first, last)
            if verify:
                self.verify(first, last)

    def verify(self, first: int, last: int) -> None:
        """Raise for bad values, such as labels out of range, that the layers met in the last forward pass."""
        for node in self._verifying:
            if first <= node.index <= last:
                with located(str(node.layer)):
                    node.layer.verify()

    def backward(self, first: int, last: int, settings: Settings) -> None:
        """Each plan runs backward as a whole if it can, and otherwise its layers run plain, one at a time."""
        tracker, device = self.tracker, settings.device
        with self._pass("diff", device):
            tracker.before_backward()
            plan_can_run = functools.cache(lambda forward: tracker.plan_can_run_backward(forward, first, last, device))
            index = last
            while index >= first:
                node = self.graph.nodes[index]
                forward = tracker.lazy.last_forward.get(node)
                if forward and plan_can_run(forward):
                    if forward.plan.has_backward:
                        tracker.clear_unwritten_diffs(forward.plan.exports, last, device)
                        tracker.lazy.record_backward(forward)
                        forward.plan.run("diff")
                    index = forward.plan.nodes[0].index
                elif node.backward:
                    tracker.clear_unwritten_diffs(node.tops, last, device)
                    if node.layer.on_host:
                        self._host_backward(self.planner.host_stages[node])
                    else:
                        self._plain_backward(node, forward, partial=first > 0)
                        self.planner.split_before(first, last + 1)
                index -= 1

    def _host_backward(self, stage: HostStage) -> None:
        stage.replace_data(self.tracker.edits.changed_inputs(stage.node))
        self.tracker.lazy.before_use("diff", stage.reads["diff"], stage.writes["diff"])
        stage.run("diff")

    @contextmanager
    def _pass(self, part: Part, device: Device) -> Iterator[None]:
        if device != self._device:
            self._device = device
            for layer in self.graph.layers:
                layer.device = device
        with device.active(), self._heap[part]:
            self.tracker.before_pass()
            try:
                yield
            finally:
                self.tracker.after_pass()

    def _plain_backward(self, node: Node, forward: ForwardPass | None, partial: bool) -> None:
        """As in pycaffe, a `partial` pass may come before any forward one, and then takes the blobs as they are."""
        with located(str(node.layer)):
            require(forward or partial, "backward needs a forward pass first")
            for value in node.bottoms + node.tops:
                unchanged = not forward or self.blobs[value.name].shape == forward.shapes[value]
                require(unchanged, f"'{value.name}' was reshaped since the forward pass; run forward again")
            tops = [self.blobs[value.name] for value in node.tops]
            self.tracker.lazy.before_use("diff", read=tops)
            if forward:
                if changed := self.tracker.edits.changed_inputs(node):
                    self.planner.split_before(node.index, node.index + 1)  # Next time only this layer runs plain.
                results = forward.plain_backward(node, node.layer, tops, changed)
            else:
                bottoms = [self.blobs[value.name] for value in node.bottoms]
                self.tracker.lazy.before_use("data", read=bottoms)
                results = [blob.alias(blob.shape, own_diff=True) for blob in bottoms]
                run_backward(node.layer, tops, node.propagate_down, results)
            for value, result in zip(node.bottoms, results, strict=True):
                if value.needs_diff:
                    self.tracker.lazy.before_use("diff", overwritten=[blob := self.blobs[value.name]])
                    caffe_copy(result.view("diff", self._device), blob.overwritten_view("diff", self._device))
