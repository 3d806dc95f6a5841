"""Forward and backward over a range of layers."""

import functools
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from caffe.graph import Graph, Node, Value
from caffe.host import HostStage
from caffe.plain import run_backward
from caffe.plan import Plan, Settings
from caffe.planner import Planner
from caffe.recall import BackwardRecall, ForwardRecall, Recall
from caffe.staleness import Ledger, same_data
from caffe_core import CPU, Array, Blob, Device, caffe_copy, caffe_set
from caffe_core.blob import Part
from caffe_layers import Layer
from caffe_prototxt.errors import located, require


class Passes:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob], ledger: Ledger) -> None:
        self.graph, self.blobs, self.ledger = graph, blobs, ledger
        self.planner = Planner(graph, blobs, ledger)
        self._device = CPU
        self._last_forward: dict[Node, ForwardRecall] = {}
        self._verifying = [node for node in graph.nodes if type(node.layer).verify is not Layer.verify]
        layers = (node.layer for node in graph.nodes)
        self._writes_params = any(blob in layer.blobs for layer in layers for blob in layer.written_blobs())
        versions = Counter(value.name for value in graph.shapes)
        self._versioned = {value for value in graph.shapes if versions[value.name] > 1}
        self._in_place_losses = [value for value in self._versioned if value.loss_weight]

    def forward(self, first: int, last: int, settings: Settings, verify: bool = True) -> None:
        """Verifying waits for the device. A caller with more work to send first may call `verify` later."""
        with self._pass(settings.device):
            if self._writes_params:
                self.ledger.warn_sharers()
            for stage in self.planner.stages(first, last, settings):
                self._run(stage, "data", ForwardRecall(stage) if isinstance(stage, Plan) else None)
            if verify:
                self.verify(first, last)

    def verify(self, first: int, last: int) -> None:
        for node in self._verifying:
            if first <= node.index <= last:
                with located(str(node.layer)):
                    node.layer.verify()

    def last_data(self, value: Value) -> Array:
        """A value of the last forward pass on the host, even if a layer has since worked in place on it."""
        recall = self._last_forward.get(value.producer) if value.producer else None
        recall = recall or (self._last_forward.get(value.consumer) if value.consumer else None)
        with self._device.active():
            return recall.get(value).view("data", CPU) if recall else self.blobs[value.name].cpu_data()

    def backward(self, first: int, last: int, settings: Settings) -> None:
        with self._pass(settings.device):
            for value in self._in_place_losses:  # Such a diff was last that of an earlier version.
                self.ledger.seed_loss(self.blobs[value.name])
            for tops, run in self._backward_work(first, last):
                self._zero_dead_ends(tops, last)
                run()

    def _backward_work(self, first: int, last: int) -> Iterator[tuple[Iterable[Value], Callable[[], None]]]:
        """Each piece of a backward pass, with the tops whose diffs it reads: a whole plan, or else one layer."""
        can_replay, index = functools.cache(lambda recall: self._can_replay(recall, first, last)), last
        while index >= first:
            node = self.graph.nodes[index]
            recall = self._last_forward.get(node)
            if recall and can_replay(recall):
                if recall.plan.has_backward:
                    yield recall.plan.exports, functools.partial(self._replay, recall)
                index = recall.plan.nodes[0].index
            elif node.backward and node.layer.on_host:
                yield node.tops, functools.partial(self._run, self.planner.host_stages[node], "diff", None)
            elif node.backward:
                yield node.tops, functools.partial(self._plain_backward, node, recall, partial=first > 0)
                self.planner.cut_before(first, last + 1)
            index -= 1

    def _replay(self, recall: ForwardRecall) -> None:
        recall.plan.prepare(self.ledger.weights_version)
        self._run(recall.plan, "diff", BackwardRecall(recall))

    @contextmanager
    def _pass(self, device: Device) -> Iterator[None]:
        if device != self._device:
            self._device = device
            for node in self.graph.nodes:
                node.layer.device = device
        with device.active():
            self.ledger.before_pass()
            try:
                yield
            finally:
                self.ledger.after_pass()

    def _run(self, stage: Plan | HostStage, part: Part, recall: Recall | None) -> None:
        for blob in stage.reads[part]:
            self.ledger.show(blob, part)
        self.ledger.begin(part, stage.writes[part], recall)
        if isinstance(recall, ForwardRecall):
            # Held weakly, since a pass that nothing else needs has nothing to save.
            replaced = list(map(weakref.ref, filter(None, set(map(self._last_forward.get, recall.plan.nodes)))))
            self._last_forward.update(dict.fromkeys(recall.plan.nodes, recall))
            self.ledger.outdate(recall, replaced)
        stage.run(part)

    def _zero_dead_ends(self, tops: Iterable[Value], last: int) -> None:
        """A top whose consumer has had its turn and passed nothing back may hold another version's diff."""
        for value in tops:
            if value.consumer and value.consumer.index <= last and not value.needs_diff and value in self._versioned:
                self.ledger.begin("diff", [self.blobs[value.name]])
                caffe_set(0, self.blobs[value.name].overwritten_view("diff", self._device))

    def _can_replay(self, recall: ForwardRecall, first: int, last: int) -> bool:
        """Whether the plan's own backward pass is just what is wanted."""
        plan = recall.plan
        whole = recall.is_latest and first <= plan.nodes[0].index and plan.nodes[-1].index <= last
        if not (whole and plan.device == self._device and plan.is_still_bound()):
            return False
        # Kernels keep what forward made of the weights, where Caffe's backward would see an edit since.
        return all(same_data(blob, original) for blob, original in recall.originals.items())

    def _plain_backward(self, node: Node, recall: ForwardRecall | None, partial: bool) -> None:
        """As in pycaffe, a `partial` pass may come before any forward one, and then takes the blobs as they are."""
        with located(str(node.layer)):
            require(recall or partial, "backward needs a forward pass first")
            for value in node.bottoms + node.tops:
                unchanged = not recall or self.blobs[value.name].shape == recall.plan.shapes[value]
                require(unchanged, f"'{value.name}' was reshaped since the forward pass; run forward again")
            tops = [self.blobs[value.name] for value in node.tops]
            for blob in tops:
                self.ledger.show(blob, "diff")
            if recall:
                results = recall.plain_backward(node, node.layer, tops)
            else:
                bottoms = [self.blobs[value.name] for value in node.bottoms]
                for blob in bottoms:
                    self.ledger.show(blob, "data")
                results = [blob.alias(blob.shape, own_diff=True) for blob in bottoms]
                run_backward(node.layer, tops, node.propagate_down, results)
            for value, result in zip(node.bottoms, results, strict=True):
                if value.needs_diff:
                    self.ledger.begin("diff", [self.blobs[value.name]])
                    target = self.blobs[value.name].overwritten_view("diff", self._device)
                    caffe_copy(result.view("diff", self._device), target)
