"""All that can go stale between a net's blobs and its plans, in both directions.

Plans hold values that the blobs have not been given yet, and users edit blobs that plans have copied or packed.
The tracker hears of every access to a blob and of every pass. It alone decides what is out of date.
"""

import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping

from caffe.graph import Graph, Node, Value
from caffe.graph.aliases import alias_groups, is_alias, shares
from caffe.plan import Plan
from caffe.runtime.backward_inputs import backward_inputs
from caffe.runtime.recompute import BackwardPass, ForwardPass, RecordedPass
from caffe_core import CPU, Array, Blob, Device, SyncedMemory, caffe_copy, caffe_set
from caffe_core.blob import PARTS, Part

Use = tuple[Node, Value]  # a layer, and one of its bottoms or tops
_BF16_ROUNDING = 2**-7


class StalenessTracker:
    """Blobs may share memory, so what it knows of their contents goes by SyncedMemory."""

    def __init__(self, graph: Graph, blobs: Mapping[str, Blob]) -> None:
        self.graph, self.blobs = graph, blobs
        self.weights = Weights(graph)
        self.kept: set[Value] = set()  # values that the user has asked for, which later plans will keep
        self.shapes_version = 0  # It rises when a blob's shape or memory changes.
        self._plans_version = 0
        self._aliases = {part: alias_groups(graph, part, blobs) for part in PARTS}
        self._loss_weights = {blobs[value.name]: value.loss_weight for value in graph.shapes if value.loss_weight}
        self._has_moved = False  # whether a blob has left its memory since the last pass ended
        self._unshown: dict[Part, dict[SyncedMemory, RecordedPass]] = {part: {} for part in PARTS}
        self._last_forward: dict[Node, ForwardPass] = {}
        self._last_of_plan: weakref.WeakKeyDictionary[Plan, weakref.ref[ForwardPass]] = weakref.WeakKeyDictionary()
        self._held: set[tuple[Blob, Part]] = set()  # handed out for writing on the host, and perhaps still held
        self._exposed: set[Blob] = set()  # The user has had the chance to edit their data.
        self._outdated: set[Use] = set()  # The blob's data was replaced since the layer's last forward pass.
        self._copied: dict[Use, Blob] = {}  # what was copied to a layer's tops since, in place of sharing it
        for blob in blobs.values():
            blob.watchers = [self]

    @property
    def plans_version(self) -> int:
        """It rises when all plans must be made anew."""
        return self._plans_version + self.weights.moves

    # What blobs report

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        self.show(blob, part)
        if writing and not device.is_gpu:
            self._held.add((blob, part))
        if writing and part == "data":
            self._exposed.add(blob)

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        for part in PARTS:
            moved |= self._join_aliases(blob, part, moved)
        self.shapes_version += 1
        self._plans_version += moved
        self._has_moved |= moved
        if blob in self._loss_weights:
            self._seed_loss(blob)

    # What passes report

    def before_pass(self) -> None:
        """An array that is still held, or was until just now, may have been written without a word."""
        self.weights.find_edits()
        for blob, part in self._held:
            blob.memory[part].mutable_cpu_data()

    def after_pass(self) -> None:
        """Held arrays are live views, as in pycaffe: bring them up to date."""
        self.weights.update_held()
        self._held = {(blob, part) for blob, part in self._held if blob.is_held(part)}
        for blob, part in self._held:
            self.show(blob, part)
            blob.memory[part].cpu_data()
            if part == "data":
                self._exposed.add(blob)
        if self._has_moved:
            self._has_moved = False
            for part, unshown in self._unshown.items():
                for abandoned in unshown.keys() - {blob.memory[part] for blob in self.blobs.values()}:
                    del unshown[abandoned]

    def before_forward(self, first: int, last: int) -> None:
        if self.weights.written_by_forward:
            self.weights.warn_sharers()
        if first > 0 or last < len(self.graph.nodes) - 1:
            self._find_edits(range(first, last + 1))
        else:
            self._exposed.clear()

    def after_forward(self, first: int, last: int) -> None:
        """The layers that ran are up to date, and those after them that use their tops are not."""
        if self._outdated:
            self._outdated = {(node, value) for node, value in self._outdated if not first <= node.index <= last}
        if self._copied:
            self._copied = {use: blob for use, blob in self._copied.items() if not first <= use[0].index <= last}
        if last < len(self.graph.nodes) - 1 and self._uses:
            tops = (top for node in self.graph.nodes[first : last + 1] if not node.is_input for top in node.tops)
            for blob in {self.blobs[top.name] for top in tops if not is_alias(top, "data", self.blobs)}:
                self._outdate([use for use in self._uses.get(blob, ()) if use[0].index > last])

    def before_backward(self) -> None:
        self._find_edits(range(0))
        for blob in self._overwritten_losses:
            self._seed_loss(blob)

    def prepare(self, plan: Plan) -> bool:
        """Give the plan the current weights. False if it cannot take them, and must be made anew."""
        if plan.stop_borrowing(self.weights.version):
            self._plans_version += 1
            return False
        plan.prepare(self.weights.version)
        return True

    def begin_forward(self, plan: Plan) -> None:
        recall = ForwardPass(plan)
        self._begin_plan(recall)
        # These are held weakly, since a pass that nothing else needs has nothing to save.
        replaced = list(map(weakref.ref, filter(None, set(map(self._last_forward.get, plan.nodes)))))
        self._last_forward.update(dict.fromkeys(plan.nodes, recall))
        for reference in (*replaced, self._last_of_plan.get(plan)):
            if reference and (earlier := reference()):
                earlier.save_before(plan)
        self._last_of_plan[plan] = weakref.ref(recall)

    def begin_backward(self, forward: ForwardPass) -> None:
        forward.plan.prepare(self.weights.version)
        self._begin_plan(BackwardPass(forward))

    def begin(self, part: Part, read: Iterable[Blob], written: Iterable[Blob]) -> None:
        """Some layers are about to read and to overwrite this part of these blobs."""
        for blob in read:
            self.show(blob, part)
        for blob in written:
            self._unshown[part].pop(blob.memory[part], None)

    def show(self, blob: Blob, part: Part) -> None:
        """Fill a blob with the last pass's values, if they are still inside a plan."""
        memory = blob.memory[part]
        if recall := self._unshown[part].get(memory):
            value = recall.plan.hidden[part][memory]
            if value not in recall.plan.stored[part] and value not in self.kept:
                self.kept.add(value)
                self._plans_version += 1
            recall.fill(memory, value)
            del self._unshown[part][memory]

    def clear_dead_ends(self, tops: Iterable[Value], last: int, device: Device) -> None:
        """A top whose consumer has had its turn and passed nothing back may hold another version's diff."""
        for value in self._on_reused_diffs.intersection(tops):
            if value.consumer and value.consumer.index <= last and not value.needs_diff:
                self.begin("diff", (), [blob := self.blobs[value.name]])
                caffe_set(0, blob.overwritten_view("diff", device))

    # What passes ask

    def last_forward(self, node: Node) -> ForwardPass | None:
        """The pass in which a plan last ran the layer."""
        return self._last_forward.get(node)

    def last_data(self, value: Value) -> Array:
        """A value of the last forward pass on the host, even if a layer has since worked in place on it."""
        for node in (value.producer, value.consumer):
            if node and (recall := self._last_forward.get(node)):
                with recall.device.active():
                    return recall.get(value).view("data", CPU)
        return self.blobs[value.name].cpu_data()

    def replaced_inputs(self, node: Node) -> dict[Value, Blob]:
        """The blobs that the layer's backward pass reads, and that no longer hold what its forward pass saw."""
        values = backward_inputs(node) if self._outdated else ()
        replaced = {value: self.blobs[value.name] for value in values if (node, value) in self._outdated}
        self.begin("data", replaced.values(), ())
        return replaced

    def can_replay(self, recall: ForwardPass, first: int, last: int, device: Device) -> bool:
        """Whether the plan's own backward pass is just what is wanted."""
        plan = recall.plan
        whole = recall.is_latest and first <= plan.nodes[0].index and plan.nodes[-1].index <= last
        if not (whole and plan.device == device and plan.is_still_bound()):
            return False
        # Kernels keep what forward made of the data and the weights, where Caffe's backward would see an edit since.
        for node, value in self._outdated:
            if self._last_forward.get(node) is recall and value in backward_inputs(node):
                return False
        return all(_same_values(blob, original) for blob, original in recall.originals.items())

    # What solvers and the net report

    def forget_diffs(self) -> None:
        """Nobody will look at the last backward pass again, so the next forward pass need save nothing for it."""
        self._unshown["diff"].clear()

    def before_update(self, copies: Mapping[Blob, Blob] | None) -> None:
        self.weights.before_update(copies)

    def close(self) -> None:
        """The net is gone. A blob that somebody still holds keeps only what it takes to work out its values."""
        pending = {
            memory: _Pending(recall, memory, recall.plan.hidden[part][memory], self.weights)
            for part in PARTS
            for memory, recall in self._unshown[part].items()
        }
        for recall in list(self.weights.recalls):
            recall.leave_plan()
        for blob in self.blobs.values():
            blob.watchers = [pending[memory] for memory in blob.memory.values() if memory in pending]

    def _begin_plan(self, recall: RecordedPass) -> None:
        plan, part = recall.plan, recall.part
        self.begin(part, plan.reads[part], plan.writes[part])
        self._unshown[part].update(dict.fromkeys(plan.hidden[part], recall))
        self.weights.recalls.add(recall)

    def _seed_loss(self, blob: Blob) -> None:
        """As in Caffe, a loss's diff holds its weight."""
        self.begin("diff", (), [blob])
        caffe_set(self._loss_weights[blob], blob.overwritten_view("diff", CPU))

    def _join_aliases(self, blob: Blob, part: Part, moved: bool) -> bool:
        """Put the blob and those of its aliases that have its size on one memory. True if any of them moved."""
        aliases = [each for each in self._aliases[part][blob] if each.count == blob.count]
        has_users_array = moved and blob.is_held(part)  # from `set_cpu_data`
        memory = (blob if has_users_array else aliases[0]).memory[part]
        strays = [each for each in aliases if each.memory[part] is not memory]
        for stray in strays:
            stray.memory = stray.memory | {part: memory}
        return bool(strays)

    def _find_edits(self, rerun: range) -> None:
        """Look for edits to the exposed blobs, before the layers in `rerun` run forward."""
        edited: dict[Blob, list[Use]] = {}
        for blob in list(self._exposed):
            uses = [use for use in self._uses.get(blob, ()) if use not in self._outdated]
            if rerun and uses and not any(node.index in rerun or node in self._copying for node, _ in uses):
                continue  # It can wait, which spares a comparison for each layer when they run one at a time.
            self._exposed.remove(blob)
            if not any(use in self._sensitive and use[0].index not in rerun for use in uses):
                self._outdated.update(uses)  # It makes no difference, so it is not worth a comparison.
            elif self._differs(blob, uses):
                edited[blob] = uses
        spared = {alias for blob in edited for alias in self._aliases["data"][blob]}
        for uses in edited.values():
            self._outdate(uses, spared)

    def _differs(self, blob: Blob, uses: list[Use]) -> bool:
        """Whether the blob's data differs from what the last of these layers read or wrote."""
        if blob.memory["data"] in self._unshown["data"]:
            return False
        for node, value in reversed(uses):
            if copied := self._copied.get((node, value)):
                return not _same_values(blob, copied)
            if recall := self._last_forward.get(node):
                tolerance = _BF16_ROUNDING if recall.plan.dtype_of(value) != recall.plan.dtype else 0
                with recall.device.active():
                    return not _same_values(blob, recall.get(value), recall.device, tolerance)
        return True

    def _outdate(self, uses: list[Use], spared: Container[Blob] = ()) -> None:
        """Their blob has new data. Tops that would share it in Caffe get a copy, unless they are `spared`."""
        self._outdated.update(uses)
        for node, value in uses:
            if node in self._copying and value is node.bottoms[0]:
                self._outdated.remove((node, value))
                self.show(source := self.blobs[value.name], "data")
                self._copied[node, value] = source.snapshot()
                for top in (self.blobs[top.name] for top in node.tops if not is_alias(top, "data", self.blobs)):
                    if top not in spared and top.count == source.count:
                        self.begin("data", (), [top])
                        caffe_copy(source.view("data", CPU), top.overwritten_view("data", CPU))
                        self._outdate([use for use in self._uses.get(top, ()) if use[0].index > node.index], spared)

    # What follows from the graph

    @functools.cached_property
    def _copying(self) -> set[Node]:
        """The layers that share their data in Caffe, but copy it here because a later layer works in place."""
        return {
            node
            for node in self.graph.nodes
            if shares(node, "data")
            and any(
                self.blobs[top.name] not in self._aliases["data"][self.blobs[node.bottoms[0].name]] for top in node.tops
            )
        }

    @functools.cached_property
    def _sensitive(self) -> set[Use]:
        """Where new data has an effect even if the layer does not run forward again."""
        read_backward = {(node, value) for node in self.graph.nodes for value in backward_inputs(node)}
        return read_backward | {(node, node.bottoms[0]) for node in self._copying}

    @functools.cached_property
    def _uses(self) -> dict[Blob, list[Use]]:
        """Every use of each blob and of its aliases, in running order. It is empty if none is sensitive."""
        aliases, uses = self._aliases["data"], defaultdict(list)
        for node in self.graph.nodes if self._sensitive else ():
            for value in node.bottoms + node.tops:
                uses[aliases[self.blobs[value.name]][0]].append((node, value))
        return {blob: uses[group[0]] for blob, group in aliases.items() if group[0] in uses}

    @functools.cached_property
    def _on_reused_diffs(self) -> set[Value]:
        """The values whose diff's memory also holds another version's, since a layer works in place."""
        versions = Counter(value.name for value in self.graph.shapes)
        reused = (self._aliases["diff"][self.blobs[name]] for name, count in versions.items() if count > 1)
        blobs = {blob for group in reused for blob in group}
        return {value for value in self.graph.shapes if self.blobs[value.name] in blobs}

    @functools.cached_property
    def _overwritten_losses(self) -> list[Blob]:
        return [self.blobs[value.name] for value in self._on_reused_diffs if value.loss_weight]


class Weights:
    """The tracker's part for the parameters that plans pack. Nets that share parameters hear of each other's edits."""

    def __init__(self, graph: Graph) -> None:
        layers = [node.layer for node in graph.nodes]
        self.params = {blob for layer in layers if not layer.on_host for blob in layer.blobs}
        self.written_by_forward = any(blob in layer.blobs for layer in layers for blob in layer.written_blobs())
        self.version = self.moves = 0  # They rise when the values change, and when the shapes or the memory do.
        self.recalls: weakref.WeakSet[RecordedPass] = weakref.WeakSet()  # the passes that may yet be recomputed
        self._held: set[tuple[Blob, Part]] = set()  # handed out for writing on the host, and perhaps still held
        self._as_last_used: dict[Blob, Blob] = {}  # copies of those whose data is held
        self._by_memory: dict[SyncedMemory, list[Blob]] | None = None
        self._join(weakref.WeakSet())

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        """The blob may be that of another net."""
        for param in self._params_on(blob.memory[part]) if writing else ():
            if not device.is_gpu:
                self._held.add((param, part))
            if part == "data":
                self.version += 1
                self._preserve(param)

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        if blob in self.params:
            self.moves += 1
            self._by_memory = None

    def find_edits(self) -> None:
        for param, part in self._held:
            if part == "data" and param in self._as_last_used:
                if _same_values(param, self._as_last_used[param]):
                    continue
                del self._as_last_used[param]
                self.version += 1
            param.memory[part].mutable_cpu_data()

    def update_held(self) -> None:
        if not self._held:
            return
        self._held = {(param, part) for param, part in self._held if param.is_held(part)}
        unchanged, self._as_last_used = self._as_last_used, {}
        for param, part in self._held:
            param.memory[part].cpu_data()
            if part == "data":
                self._as_last_used[param] = unchanged.get(param) or param.snapshot()
                self._preserve(param)

    def before_update(self, copies: Mapping[Blob, Blob] | None) -> None:
        """A solver is about to write the parameters' memory.

        They are copied for the last passes' sake, unless the solver has `copies` of those that change.
        It need have none at all if another whole pass follows before anyone looks.
        """
        self.warn_sharers()
        if copies is None:
            self._expect_new_values()
            return
        self.version += 1
        for recall in self.recalls:
            recall.originals = {**copies, **recall.originals}

    def warn_sharers(self) -> None:
        """This net is about to write parameters, of which other nets may have packed some."""
        for weights in self._group:
            if weights is not self:
                weights._expect_new_values()

    def share(self, sources: dict[Blob, Blob], owner: "Weights") -> None:
        """Put the data of each of these parameters on the memory of its source, which is the `owner`'s."""
        for weights in list(self._group):
            weights._join(owner._group)
        self._expect_new_values()
        for param, source in sources.items():
            param.memory = param.memory | {"data": source.memory["data"]}
            self._as_last_used.pop(param, None)
            self.after_reshape(param, moved=True)
        self._held |= {(param, "data") for param in sources if param.is_held("data")}

    def _join(self, group: "weakref.WeakSet[Weights]") -> None:
        """The group holds its members weakly, so a parameter keeps no net alive."""
        self._group = group
        group.add(self)
        for param in self.params:
            param.watchers = group

    def _expect_new_values(self) -> None:
        self.version += 1
        if not all(recall.has_all_originals for recall in self.recalls):
            for param in self.params:
                self._preserve(param)
            for recall in self.recalls:
                recall.has_all_originals = True

    def _params_on(self, memory: SyncedMemory) -> list[Blob]:
        if self._by_memory is None:
            self._by_memory = defaultdict(list)
            for param in self.params:
                for each in param.memory.values():
                    self._by_memory[each].append(param)
        return self._by_memory.get(memory, [])

    def _preserve(self, param: Blob) -> None:
        """Give each pass that may yet be recomputed a copy of the parameter as it used it."""
        if lacking := [recall for recall in self.recalls if param not in recall.originals]:
            original = self._as_last_used.get(param) or param.snapshot()
            for recall in lacking:
                recall.originals[param] = original


class _Pending:
    """Fills a blob that has outlived its net, at the first access. Until then `weights` must go on seeing edits."""

    def __init__(self, recall: RecordedPass, memory: SyncedMemory, value: Value, weights: Weights) -> None:
        self._memory = memory
        self._source: tuple[RecordedPass, Value, Weights] | None = recall, value, weights

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        if self._source and blob.memory[part] is self._memory:
            recall, value, _ = self._source
            recall.fill(self._memory, value)
            self._source = None

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        """A blob that has moved no longer matches the memory."""


def _same_values(blob: Blob, other: Blob, device: Device = CPU, tolerance: float = 0) -> bool:
    if blob.count != other.count:
        return False
    one, two = (each.view("data", device).ravel() for each in (blob, other))
    if tolerance:
        return bool(device.xp.allclose(one, two, tolerance, 0, equal_nan=True))
    bits = f"u{blob.dtype.itemsize}"  # so that NaN equals itself
    return bool((one.view(bits) == two.view(bits)).all())
