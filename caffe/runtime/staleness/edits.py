"""Finds the blobs whose data has changed since a layer ran forward, by an edit or by a partial forward pass.

Caffe's layers would see the new data in two cases: a backward pass reads the blob again, or a layer such as Split
shares the blob's memory with its tops. Plans keep their own copies, so both cases are reproduced here.
"""

import functools
from collections import defaultdict
from collections.abc import Container, Mapping

from caffe.graph import Graph, Node, Value
from caffe.graph.aliases import AliasGroups, is_alias, shares
from caffe.runtime.recompute import ForwardPass
from caffe.runtime.staleness.backward_inputs import backward_inputs
from caffe.runtime.staleness.lazy import LazyBlobs
from caffe_core import CPU, Blob, caffe_copy
from caffe_core.blob import same_data
from caffe_core.precision import epsilon

Use = tuple[Node, Value]  # a layer, and one of its bottoms or tops


class EditTracker:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob], aliases: AliasGroups, lazy: LazyBlobs) -> None:
        self._nodes, self._blobs, self._aliases, self._lazy = graph.nodes, blobs, aliases, lazy
        self.maybe_edited: set[Blob] = set()  # The user has had a writable array of their data.
        self._outdated: set[Use] = set()  # The blob's data has changed since the layer's last forward pass.
        self._copied: dict[Use, Blob] = {}  # the data that `_outdate` last copied from a layer's bottom to its tops

    def before_forward(self, first: int, last: int) -> None:
        if first > 0 or last < len(self._nodes) - 1:
            self.find_edits(range(first, last + 1))
        else:
            self.maybe_edited.clear()

    def after_forward(self, first: int, last: int) -> None:
        """The layers that ran are up to date, and the later layers that use their tops are not."""
        if self._outdated:
            self._outdated = {(node, value) for node, value in self._outdated if not first <= node.index <= last}
        if self._copied:
            self._copied = {use: blob for use, blob in self._copied.items() if not first <= use[0].index <= last}
        if last < len(self._nodes) - 1 and self._uses:
            tops = (top for node in self._nodes[first : last + 1] if not node.is_input for top in node.tops)
            for blob in {self._blobs[top.name] for top in tops if not is_alias(top, "data", self._blobs)}:
                self._outdate(self._uses_after(blob, last))

    def find_edits(self, rerun: Container[int] = ()) -> None:
        """Mark the uses of edited blobs as outdated. The layers numbered in `rerun` are about to run forward."""
        edited: dict[Blob, list[Use]] = {}
        for blob in list(self.maybe_edited):
            uses = [use for use in self._uses.get(blob, ()) if use not in self._outdated]
            if rerun and uses and not any(node.index in rerun or node in self._copying for node, _ in uses):
                continue  # Checking later spares a comparison for each layer when the layers run one at a time.
            self.maybe_edited.remove(blob)
            if not any(use in self._sensitive and use[0].index not in rerun for use in uses):
                self._outdated.update(uses)  # An edit would change no result, so it is not worth a comparison.
            elif self._differs(blob, uses):
                edited[blob] = uses
        protected = {alias for blob in edited for alias in self._aliases[blob]}
        for uses in edited.values():
            self._outdate(uses, protected)

    def changed_inputs(self, node: Node) -> dict[Value, Blob]:
        """The blobs that the layer's backward pass reads, and that no longer hold what its forward pass saw."""
        values = backward_inputs(node) if self._outdated else ()
        changed = {value: self._blobs[value.name] for value in values if (node, value) in self._outdated}
        self._lazy.before_use("data", read=changed.values())
        return changed

    def affect(self, forward: ForwardPass) -> bool:
        """Whether any layer of that pass has changed inputs."""
        last = self._lazy.last_forward
        return any(last.get(node) is forward and value in backward_inputs(node) for node, value in self._outdated)

    def _differs(self, blob: Blob, uses: list[Use]) -> bool:
        """Whether the blob's data differs from what the last of these layers read or wrote."""
        if blob.memory["data"] in self._lazy.pending["data"]:
            return False
        for node, value in reversed(uses):
            if copied := self._copied.get((node, value)):
                return not same_data(blob, copied)
            if forward := self._lazy.last_forward.get(node):
                dtype = forward.plan.dtype_of(value)  # A plan may hold only a rounded copy.
                tolerance = 0 if dtype == forward.plan.dtype else epsilon(dtype)
                with forward.device.active():
                    return not same_data(blob, forward.get(value), forward.device, tolerance)
        return True

    def _outdate(self, uses: list[Use], protected: Container[Blob] = ()) -> None:
        """Note that these uses' blob has new data. Tops that would share it in Caffe get a copy, unless `protected`."""
        self._outdated.update(uses)
        for node, value in uses:
            if node in self._copying and value is node.bottoms[0]:
                self._outdated.remove((node, value))
                self._lazy.fill(source := self._blobs[value.name], "data")
                self._copied[node, value] = source.snapshot()
                for top in (self._blobs[top.name] for top in node.tops if not is_alias(top, "data", self._blobs)):
                    if top not in protected and top.count == source.count:
                        self._lazy.before_use("data", overwritten=[top])
                        caffe_copy(source.view("data", CPU), top.overwritten_view("data", CPU))
                        self._outdate(self._uses_after(top, node.index), protected)

    def _uses_after(self, blob: Blob, index: int) -> list[Use]:
        return [(node, value) for node, value in self._uses.get(blob, ()) if node.index > index]

    @functools.cached_property
    def _copying(self) -> set[Node]:
        """The layers whose tops share the bottom's data in Caffe, but copy it here because of an in-place layer."""
        tops = ((node, self._blobs[top.name]) for node in self._nodes if shares(node, "data") for top in node.tops)
        return {node for node, top in tops if top not in self._aliases[self._blobs[node.bottoms[0].name]]}

    @functools.cached_property
    def _sensitive(self) -> set[Use]:
        """The uses in which new data has an effect even if the layer does not run forward again."""
        read_backward = {(node, value) for node in self._nodes for value in backward_inputs(node)}
        return read_backward | {(node, node.bottoms[0]) for node in self._copying}

    @functools.cached_property
    def _uses(self) -> dict[Blob, list[Use]]:
        """Every use of each blob and of its aliases, in running order. It is empty if no use is sensitive."""
        uses = defaultdict(list)
        for node in self._nodes if self._sensitive else ():
            for value in node.bottoms + node.tops:
                uses[self._aliases[self._blobs[value.name]][0]].append((node, value))
        return {blob: uses[group[0]] for blob, group in self._aliases.items() if group[0] in uses}
