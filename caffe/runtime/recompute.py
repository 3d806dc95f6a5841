"""Recomputes, with the plain layers, the values of a pass that its plan fused away or overwrote."""

import copy
from collections.abc import Callable, Iterable, Sequence

from caffe.graph import Node, Value
from caffe.graph.plain import run_backward, run_forward
from caffe.plan import Plan
from caffe_core import Blob, SyncedMemory, caffe_copy
from caffe_core.blob import Part
from caffe_layers import Layer
from caffe_prototxt.errors import located


class RecordedPass:
    """One pass of one plan. `originals` maps blobs that have changed since to copies of what the pass saw."""

    part: Part
    has_all_originals = False  # whether `originals` has a copy of every parameter of the net

    def __init__(self, plan: Plan) -> None:
        self.plan, self.shapes, self.device, self.dtype = plan, plan.shapes, plan.device, plan.dtype
        self.stored = plan.stored[self.part]  # the values that are still in the plan's buffers
        self._readable = plan.hidden_values[self.part]  # the values that a blob of the net can show
        self._nodes = plan.nodes  # This keeps them alive, since values refer to their nodes weakly.
        self.recomputed: dict[Value, Blob] = {}
        self.originals: dict[Blob, Blob] = {}

    def get(self, value: Value) -> Blob:
        """A blob with the value's data or diff, which must not be written."""
        intermediates: dict[Value, Blob] = {}

        def take(wanted: Value) -> Blob:
            return intermediates.pop(wanted, None) or self.recomputed.get(wanted) or self._from_plan(wanted)

        for node in self._nodes_for(value):
            with located(str(node.layer)):
                results = self._run(node, take)
            intermediates |= results
            self.recomputed |= {each: blob for each, blob in results.items() if each in self._readable}
        return take(value)

    def fill(self, memory: SyncedMemory, value: Value) -> None:
        """Write the value's data or diff into `memory`."""
        target = self.new_blob(value)
        target.memory[self.part] = memory
        with self.device.active():
            caffe_copy(self.get(value).view(self.part, self.device), target.overwritten_view(self.part, self.device))

    def release_plan(self) -> None:
        """Keep only what the pass started from, so that the plan and its buffers can be freed."""
        given = self.plan.imports if self.part == "data" else self.plan.exports
        self.stored = {value: self.stored[value] for value in given if value in self.stored}
        self.recomputed = {}
        del self.plan

    def _run(self, node: Node, take: Callable[[Value], Blob]) -> dict[Value, Blob]:
        """Run one plain layer on the inputs that `take` gives, and return its results."""
        raise NotImplementedError

    def _source(self, value: Value) -> tuple[Node | None, Sequence[Value]]:
        """The node that computes a value in this pass's direction, and the values that it needs for that."""
        raise NotImplementedError

    def _nodes_for(self, value: Value) -> Iterable[Node]:
        nodes, wanted = set(), [value]
        while wanted:
            value = wanted.pop()
            node, inputs = self._source(value)
            if node and node not in nodes and value not in self.recomputed and value not in self.stored:
                nodes.add(node)
                wanted += inputs
        return sorted(nodes, key=lambda node: node.index, reverse=self.part == "diff")

    def _from_plan(self, value: Value) -> Blob:
        """The stored value in NCHW. A diff that nothing wrote is zero."""
        blob, device = self.new_blob(value), self.device
        if tensor := self.stored.get(value):
            caffe_copy(tensor.nchw(device), blob.overwritten_view(self.part, device))
        return blob

    def new_blob(self, value: Value) -> Blob:
        return Blob(self.shapes[value], self.dtype)

    def layer_as_it_was(self, node: Node) -> Layer:
        layer = copy.copy(node.layer)
        layer.device = self.device
        layer.blobs = [self.originals.get(blob, blob) for blob in layer.blobs]
        layer.state = [self.originals.get(blob) or blob.snapshot() for blob in layer.state]
        layer.param_propagate_down = [False] * len(layer.blobs)
        return layer


class ForwardPass(RecordedPass):
    part = "data"
    is_latest = True  # None of its layers has run again.

    def save_before(self, plan: Plan) -> None:
        """`plan` is about to run layers of this pass again. Copy the state and the inputs that it overwrites."""
        if self.is_latest:
            self.is_latest = False
            self.originals |= {blob: blob.snapshot() for node in self._nodes for blob in node.layer.state}
        if plan is self.plan and self.stored is plan.stored["data"]:
            self.stored = {value: self.stored[value].copy(plan.device) for value in plan.imports}

    def plain_backward(self, node: Node, layer: Layer, top_diffs: list[Blob], changed: dict[Value, Blob]) -> list[Blob]:
        """Run one plain layer backward on this pass's data, or on `changed`. Returns blobs with the bottoms' diffs."""
        bottoms, tops = ([self.new_blob(value) for value in values] for values in (node.bottoms, node.tops))
        for value, blob in zip(node.bottoms + node.tops, bottoms + tops, strict=True):
            blob.memory["data"] = (changed.get(value) or self.get(value)).memory["data"]
        for blob, source in zip(tops, top_diffs, strict=True):
            blob.memory["diff"] = source.memory["diff"]
        run_backward(layer, tops, node.propagate_down, bottoms)
        return bottoms

    def _source(self, value: Value) -> tuple[Node | None, Sequence[Value]]:
        return value.producer, value.producer.bottoms if value.producer else ()

    def _run(self, node: Node, take: Callable[[Value], Blob]) -> dict[Value, Blob]:
        tops = [self.new_blob(value) for value in node.tops]
        run_forward(self.layer_as_it_was(node), [take(value) for value in node.bottoms], tops, again=True)
        return dict(zip(node.tops, tops, strict=True))


class BackwardPass(RecordedPass):
    part = "diff"

    def __init__(self, forward: ForwardPass) -> None:
        super().__init__(forward.plan)
        self.forward = forward

    def _source(self, value: Value) -> tuple[Node | None, Sequence[Value]]:
        return (value.consumer, value.consumer.tops) if value.consumer and value.needs_diff else (None, ())

    def _run(self, node: Node, take: Callable[[Value], Blob]) -> dict[Value, Blob]:
        layer = self.layer_as_it_was(node)
        layer.state = self.forward.layer_as_it_was(node).state
        diffs = self.forward.plain_backward(node, layer, [take(value) for value in node.tops], {})
        return {value: blob for value, blob in zip(node.bottoms, diffs, strict=True) if value.needs_diff}
