"""Receives every access to a net's blobs and every pass, and keeps held arrays, aliases and losses' diffs right."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping

from caffe.graph import Graph, Value
from caffe.graph.aliases import alias_groups
from caffe.runtime.recompute import ForwardPass
from caffe.runtime.staleness.edits import EditTracker
from caffe.runtime.staleness.lazy import LazyBlobs
from caffe.runtime.staleness.plans import PlanCache
from caffe.runtime.staleness.weights import WeightTracker
from caffe_core import CPU, Blob, Device, caffe_set
from caffe_core.blob import PARTS, Part, same_data


class StalenessTracker:
    def __init__(self, graph: Graph, blobs: Mapping[str, Blob]) -> None:
        self._graph, self._blobs = graph, blobs
        self._aliases = {part: alias_groups(graph, part, blobs) for part in PARTS}
        self.plans = PlanCache()
        self.weights = WeightTracker(graph, self.plans)
        self.lazy = LazyBlobs(blobs, self.plans, self.weights)
        self.edits = EditTracker(graph, blobs, self._aliases["data"], self.lazy)
        self._loss_weights = {blobs[value.name]: value.loss_weight for value in graph.shapes if value.loss_weight}
        self._held: set[tuple[Blob, Part]] = set()  # The user may still hold a writable host array of these.
        self._has_moved = False  # whether any blob has got new memory since the last pass ended
        for blob in blobs.values():
            blob.watchers = [self]

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        self.lazy.fill(blob, part)
        if writing and not device.is_gpu:
            self._held.add((blob, part))
        if writing and part == "data":
            self.edits.maybe_edited.add(blob)

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        for part in PARTS:
            moved |= self._join_aliases(blob, part, moved)
        self.plans.after_reshape()
        if moved:
            self.plans.clear()
            self._has_moved = True
        if blob in self._loss_weights:
            self._set_loss_diff(blob)

    def before_pass(self) -> None:
        """The user may have written through a held array since the last pass, so the GPU's copy is stale."""
        self.weights.before_pass()
        for blob, part in self._held:
            blob.memory[part].mutable_cpu_data()

    def after_pass(self) -> None:
        """Held arrays are live views, as in pycaffe, so bring them up to date."""
        self.weights.after_pass()
        self._held = {(blob, part) for blob, part in self._held if blob.is_held(part)}
        for blob, part in self._held:
            self.lazy.fill(blob, part)
            blob.memory[part].cpu_data()
            if part == "data":
                self.edits.maybe_edited.add(blob)
        if self._has_moved:
            self._has_moved = False
            self.lazy.forget_abandoned_memory()

    def before_forward(self, first: int, last: int) -> None:
        if self.weights.written_by_forward:
            self.weights.notify_group()
        self.edits.before_forward(first, last)

    def before_backward(self) -> None:
        self.edits.find_edits()
        for blob in self._overwritten_losses:
            self._set_loss_diff(blob)

    def clear_unwritten_diffs(self, tops: Iterable[Value], last: int, device: Device) -> None:
        """Zero each top's diff that its consumer does not write, where an in-place layer may have left another."""
        for value in self._sharing_diffs.intersection(tops):
            if value.consumer and value.consumer.index <= last and not value.needs_diff:
                self.lazy.before_use("diff", overwritten=[blob := self._blobs[value.name]])
                caffe_set(0, blob.overwritten_view("diff", device))

    def plan_can_run_backward(self, forward: ForwardPass, first: int, last: int, device: Device) -> bool:
        """Whether the plan of that forward pass gives Caffe's gradients. If not, its layers must run plain."""
        plan = forward.plan
        is_whole = forward.is_latest and first <= plan.nodes[0].index and plan.nodes[-1].index <= last
        # Kernels use the data and the weights of the forward pass, whereas Caffe's layers would see later edits.
        if not (is_whole and plan.device == device and plan.is_still_bound()) or self.edits.affect(forward):
            return False
        return all(same_data(blob, original) for blob, original in forward.originals.items())

    def close(self) -> None:
        """The net is gone. Break the reference cycle through the blobs, so that its memory is freed at once."""
        self.lazy.detach()
        self.plans.clear()

    def _set_loss_diff(self, blob: Blob) -> None:
        """As in Caffe, a loss's diff holds its weight."""
        self.lazy.before_use("diff", overwritten=[blob])
        caffe_set(self._loss_weights[blob], blob.overwritten_view("diff", CPU))

    def _join_aliases(self, blob: Blob, part: Part, moved: bool) -> bool:
        """Put the blob and those of its aliases that have its size on one memory. True if any of them moved."""
        aliases = [each for each in self._aliases[part][blob] if each.count == blob.count]
        has_users_array = moved and blob.is_held(part)  # from `set_cpu_data`
        memory = (blob if has_users_array else aliases[0]).memory[part]
        elsewhere = [each for each in aliases if each.memory[part] is not memory]
        for alias in elsewhere:
            alias.memory = alias.memory | {part: memory}
        return bool(elsewhere)

    @functools.cached_property
    def _sharing_diffs(self) -> set[Value]:
        """The values that share a diff with another version of the same blob, because a layer works in place."""
        versions = Counter(value.name for value in self._graph.shapes)
        groups = (self._aliases["diff"][self._blobs[name]] for name, count in versions.items() if count > 1)
        blobs = {blob for group in groups for blob in group}
        return {value for value in self._graph.shapes if self._blobs[value.name] in blobs}

    @functools.cached_property
    def _overwritten_losses(self) -> list[Blob]:
        return [self._blobs[value.name] for value in self._sharing_diffs if value.loss_weight]
