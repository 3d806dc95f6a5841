"""Fills a blob with the values of the last pass when it is first read, since a plan writes only its outputs."""

import weakref
from collections.abc import Iterable, Mapping

from caffe.graph import Node, Value
from caffe.plan import Plan
from caffe.runtime.recompute import BackwardPass, ForwardPass, RecordedPass
from caffe.runtime.staleness.plans import PlanCache
from caffe.runtime.staleness.weights import WeightTracker
from caffe_core import CPU, Array, Blob, Device, SyncedMemory
from caffe_core.blob import PARTS, Part


class LazyBlobs:
    def __init__(self, blobs: Mapping[str, Blob], plans: PlanCache, weights: WeightTracker) -> None:
        self._blobs, self._plans, self._weights = blobs, plans, weights
        # The pass that can fill each unfilled blob. The key is the memory, since several blobs may share it.
        self.pending: dict[Part, dict[SyncedMemory, RecordedPass]] = {part: {} for part in PARTS}
        self.last_forward: dict[Node, ForwardPass] = {}
        self._last_of_plan: weakref.WeakKeyDictionary[Plan, weakref.ref[ForwardPass]] = weakref.WeakKeyDictionary()

    def fill(self, blob: Blob, part: Part) -> None:
        memory = blob.memory[part]
        if recorded := self.pending[part].get(memory):
            value = recorded.plan.hidden[part][memory]
            if value not in recorded.plan.stored[part]:
                self._plans.keep(value)
            recorded.fill(memory, value)
            del self.pending[part][memory]

    def before_use(self, part: Part, read: Iterable[Blob] = (), overwritten: Iterable[Blob] = ()) -> None:
        """Fill the blobs that are about to be read, and forget the pending values of those about to be overwritten."""
        for blob in read:
            self.fill(blob, part)
        for blob in overwritten:
            self.pending[part].pop(blob.memory[part], None)

    def record_forward(self, plan: Plan) -> None:
        """Call this before the plan runs. Earlier passes that are still needed save what it will overwrite."""
        self._record(forward := ForwardPass(plan))
        # Weak references let a replaced pass die here if no pending blob needs it, and then it saves nothing.
        replaced = list(map(weakref.ref, filter(None, set(map(self.last_forward.get, plan.nodes)))))
        self.last_forward.update(dict.fromkeys(plan.nodes, forward))
        for reference in (*replaced, self._last_of_plan.get(plan)):
            if reference and (earlier := reference()):
                earlier.save_before(plan)
        self._last_of_plan[plan] = weakref.ref(forward)

    def record_backward(self, forward: ForwardPass) -> None:
        forward.plan.prepare(self._weights.version)
        self._record(BackwardPass(forward))

    def last_data(self, value: Value) -> Array:
        """A value of the last forward pass on the host, even if a layer has since worked in place on its blob."""
        for node in (value.producer, value.consumer):
            if node and (forward := self.last_forward.get(node)):
                with forward.device.active():
                    return forward.get(value).view("data", CPU)
        return self._blobs[value.name].cpu_data()

    def forget_diffs(self) -> None:
        """Nobody will read the last backward pass's diffs, so the next forward pass need save nothing for them."""
        self.pending["diff"].clear()

    def forget_abandoned_memory(self) -> None:
        for part, pending in self.pending.items():
            for memory in pending.keys() - {blob.memory[part] for blob in self._blobs.values()}:
                del pending[memory]

    def detach(self) -> None:
        """The net is gone. A blob that the user still holds keeps only what is needed to recompute its values."""
        orphans = {
            memory: _Orphan(recorded, memory, recorded.plan.hidden[part][memory], self._weights)
            for part in PARTS
            for memory, recorded in self.pending[part].items()
        }
        for recorded in list(self._weights.passes):
            recorded.release_plan()
        for blob in self._blobs.values():
            blob.watchers = [orphans[memory] for memory in blob.memory.values() if memory in orphans]

    def _record(self, recorded: RecordedPass) -> None:
        plan, part = recorded.plan, recorded.part
        self.before_use(part, plan.reads[part], plan.writes[part])
        self.pending[part].update(dict.fromkeys(plan.hidden[part], recorded))
        self._weights.passes.add(recorded)


class _Orphan:
    """Fills a blob that has outlived its net. It keeps `weights` alive, to copy a parameter before any edit."""

    def __init__(self, recorded: RecordedPass, memory: SyncedMemory, value: Value, weights: WeightTracker) -> None:
        self._memory = memory
        self._source: tuple[RecordedPass, Value, WeightTracker] | None = recorded, value, weights

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        if self._source and blob.memory[part] is self._memory:
            recorded, value, _ = self._source
            recorded.fill(self._memory, value)
            self._source = None

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        """Nothing to do: `before_access` ignores a blob that has new memory."""
