"""Notices changes to a net's parameters, so that plans pack them again and earlier passes keep the old values."""

import weakref
from collections import defaultdict
from collections.abc import Mapping

from caffe.graph import Graph
from caffe.plan import Plan
from caffe.runtime.recompute import RecordedPass
from caffe.runtime.staleness.plans import PlanCache
from caffe_core import Blob, Device, SyncedMemory
from caffe_core.blob import Part, same_data


class WeightTracker:
    """The trackers of nets that share parameters form a group, and each is told of the others' edits."""

    def __init__(self, graph: Graph, plans: PlanCache) -> None:
        self.version = 0  # rises whenever a parameter's values may have changed
        self.passes: weakref.WeakSet[RecordedPass] = weakref.WeakSet()  # those that may yet be recomputed
        self.written_by_forward = any(blob in layer.blobs for layer in graph.layers for blob in layer.written_blobs())
        self._params = {blob for layer in graph.layers if not layer.on_host for blob in layer.blobs}
        self._plans = plans
        self._held: set[tuple[Blob, Part]] = set()  # The user may still hold a writable host array of these.
        self._copies: dict[Blob, Blob] = {}  # the data of held parameters as the last pass used it
        self._by_memory: dict[SyncedMemory, list[Blob]] | None = None
        self._join(weakref.WeakSet())

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        """The blob may belong to another net of the group, so parameters are matched by their memory."""
        for param in self._params_on(blob.memory[part]) if writing else ():
            if not device.is_gpu:
                self._held.add((param, part))
            if part == "data":
                self.version += 1
                self._save_original(param)

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        if blob in self._params:
            self._plans.clear()
            self._by_memory = None

    def before_pass(self) -> None:
        """Writes through a held array are not announced, so compare each held parameter with its copy."""
        for param, part in self._held:
            if part == "data" and param in self._copies:
                if same_data(param, self._copies[param]):
                    continue
                del self._copies[param]
                self.version += 1
            param.memory[part].mutable_cpu_data()

    def after_pass(self) -> None:
        """Bring the held arrays up to date, and copy their data for the next comparison."""
        if not self._held:
            return
        self._held = {(param, part) for param, part in self._held if param.is_held(part)}
        unchanged, self._copies = self._copies, {}
        for param, part in self._held:
            param.memory[part].cpu_data()
            if part == "data":
                self._copies[param] = unchanged.get(param) or param.snapshot()
                self._save_original(param)

    def prepare(self, plan: Plan) -> bool:
        """Have the plan pack the current weights. False if they have moved to the GPU and it must be made again."""
        if plan.stop_borrowing(self.version):
            self._plans.clear()
            return False
        plan.prepare(self.version)
        return True

    def before_update(self, copies: Mapping[Blob, Blob] | None) -> None:
        """A solver is about to write the parameters, whose old values the last passes need for recomputing.

        With None they are copied here. Otherwise `copies` has them, or is empty if nobody will read those passes.
        """
        self.notify_group()
        if copies is None:
            self._before_all_change()
            return
        self.version += 1
        for recorded in self.passes:
            recorded.originals = {**copies, **recorded.originals}

    def notify_group(self) -> None:
        """This net is about to write parameters that other nets may have packed."""
        for tracker in self._group:
            if tracker is not self:
                tracker._before_all_change()

    def share(self, sources: dict[Blob, Blob], owner: "WeightTracker") -> None:
        """Put the data of each of these parameters on the memory of its source, a parameter of `owner`."""
        for tracker in list(self._group):
            tracker._join(owner._group)
        self._before_all_change()
        for param, source in sources.items():
            param.memory = param.memory | {"data": source.memory["data"]}
            self._copies.pop(param, None)
            self.after_reshape(param, moved=True)
        self._held |= {(param, "data") for param in sources if param.is_held("data")}

    def _join(self, group: "weakref.WeakSet[WeightTracker]") -> None:
        """The group holds its members weakly, so a parameter keeps no net alive."""
        self._group = group
        group.add(self)
        for param in self._params:
            param.watchers = group

    def _before_all_change(self) -> None:
        self.version += 1
        if not all(recorded.has_all_originals for recorded in self.passes):
            for param in self._params:
                self._save_original(param)
            for recorded in self.passes:
                recorded.has_all_originals = True

    def _params_on(self, memory: SyncedMemory) -> list[Blob]:
        if self._by_memory is None:
            self._by_memory = defaultdict(list)
            for param in self._params:
                for each in param.memory.values():
                    self._by_memory[each].append(param)
        return self._by_memory.get(memory, [])

    def _save_original(self, param: Blob) -> None:
        """Give each pass that may yet be recomputed a copy of the parameter as that pass used it."""
        if lacking := [recorded for recorded in self.passes if param not in recorded.originals]:
            original = self._copies.get(param) or param.snapshot()
            for recorded in lacking:
                recorded.originals[param] = original
