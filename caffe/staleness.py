"""All that can go stale between a net's blobs and its plans, in both directions.

Plans keep values that the blobs have not been shown yet; users edit blobs that plans have packed or will
recompute from. The ledger hears of every access to a blob, and settles these just in time.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from caffe.graph import Value
from caffe.plan import Plan
from caffe.recall import ForwardRecall, Recall
from caffe_core import CPU, Blob, Device, SyncedMemory, caffe_copy, caffe_set
from caffe_core.blob import PARTS, Part


class Ledger:
    def __init__(self, activations: Iterable[Blob], params: Iterable[Blob], loss_weights: dict[Blob, float]) -> None:
        self.params, self.loss_weights = set(params), loss_weights
        self.kept: set[Value] = set()  # values that the user has asked for, which later plans will keep
        # Each count rises when what it names has changed.
        self.weights_version = self.shapes_version = self.plans_version = 0
        self._unshown: dict[Part, dict[Blob, Recall]] = {part: {} for part in PARTS}
        self._recalls: weakref.WeakSet[Recall] = weakref.WeakSet()
        self._last_of_plan: weakref.WeakKeyDictionary[Plan, weakref.ref[ForwardRecall]] = weakref.WeakKeyDictionary()
        self._held: set[tuple[Blob, Part]] = set()  # handed out for writing, and perhaps still held
        self._as_last_used: dict[Blob, Blob] = {}  # copies of the parameters among those
        self._group = weakref.WeakSet([self])  # the ledgers of all nets that share parameters with this one
        self._by_memory: dict[SyncedMemory, list[Blob]] | None = None  # the parameters
        for blob in (*activations, *self.params):
            blob.watchers.append(self)

    # What blobs report

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        self.show(blob, part)
        for ledger, twin in self._twins(blob, part) if writing else ():
            if not device.is_gpu:
                ledger._held.add((twin, part))
            if part == "data" and twin in ledger.params:
                ledger.weights_version += 1
                ledger._preserve(twin)

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        self.shapes_version += 1
        self.plans_version += moved
        if moved and blob in self.params:
            self._by_memory = None
        for part in PARTS:
            self._unshown[part].pop(blob, None)
        if blob in self.loss_weights:
            self.seed_loss(blob)

    # What passes report

    def before_pass(self) -> None:
        """An array that is still held, or was until just now, may have been written without a word."""
        for blob, part in self._held:
            if part == "data" and blob in self._as_last_used:
                if same_data(blob, self._as_last_used[blob]):
                    continue
                del self._as_last_used[blob]
                self.weights_version += 1
            blob.memory[part].mutable_cpu_data()

    def begin(self, part: Part, written: Iterable[Blob], recall: Recall | None = None) -> None:
        """A pass is about to fill `written`, and `recall` will answer for the rest of its plan."""
        for blob in written:
            self._unshown[part].pop(blob, None)
        if recall:
            self._unshown[part].update(dict.fromkeys(recall.plan.hidden[part], recall))
            self._recalls.add(recall)

    def outdate(self, new: ForwardRecall, replaced: Iterable[weakref.ref[ForwardRecall]]) -> None:
        """Let earlier passes that are still needed save what a new one is about to overwrite.

        They are those that last ran its layers, which it has `replaced`, and the last one of its own plan.
        """
        for earlier in (*replaced, self._last_of_plan.get(new.plan)):
            if earlier and (recall := earlier()):
                recall.outdate(new.plan)
        self._last_of_plan[new.plan] = weakref.ref(new)

    def after_pass(self) -> None:
        """Held arrays are live views, as in pycaffe: bring them up to date."""
        self._held = {(blob, part) for blob, part in self._held if self._is_held(blob, part)}
        unchanged, self._as_last_used = self._as_last_used, {}
        for blob, part in self._held:
            self.show(blob, part)
            blob.memory[part].cpu_data()
            if part == "data" and blob in self.params:
                self._as_last_used[blob] = unchanged.get(blob) or blob.snapshot()
                self._preserve(blob)

    def show(self, blob: Blob, part: Part) -> None:
        """Fill a blob with the last pass's values, if they are still inside a plan."""
        if not (recall := self._unshown[part].get(blob)):
            return
        value, device = recall.plan.hidden[part][blob], recall.plan.device
        if value not in recall.plan.stored[part] and value not in self.kept:
            self.kept.add(value)
            self.plans_version += 1
        with device.active():
            caffe_copy(recall.get(value).view(part, device), blob.overwritten_view(part, device))
        del self._unshown[part][blob]

    def seed_loss(self, blob: Blob) -> None:
        """As in Caffe, a loss's diff holds its weight."""
        self._unshown["diff"].pop(blob, None)
        caffe_set(self.loss_weights[blob], blob.overwritten_view("diff", CPU))

    # What solvers and other nets report

    def forget_diffs(self) -> None:
        """Nobody will look at the last backward pass again, so the next forward pass need save nothing for it."""
        self._unshown["diff"].clear()

    def before_update(self, copies: Mapping[Blob, Blob] | None) -> None:
        """A solver is about to write the parameters' memory.

        The ledger copies them for the last passes' sake, unless the solver has `copies` of those that change.
        It need have none at all if another whole pass follows before anyone looks.
        """
        self.warn_sharers()
        if copies is None:
            self._expect_new_weights()
            return
        self.weights_version += 1
        for recall in self._recalls:
            recall.originals = {**copies, **recall.originals}

    def warn_sharers(self) -> None:
        """This net is about to write parameters, of which other nets may have packed some."""
        for ledger in self._group:
            if ledger is not self:
                ledger._expect_new_weights()

    def share(self, sources: dict[Blob, Blob], owner: "Ledger") -> None:
        """Put the data of each of these parameters on the memory of its source, which `owner` watches."""
        for ledger in list(self._group):
            owner._group.add(ledger)
            ledger._group = owner._group
        self._expect_new_weights()
        for blob, source in sources.items():
            blob.memory = blob.memory | {"data": source.memory["data"]}
            self._as_last_used.pop(blob, None)
            self.after_reshape(blob, moved=True)
        self._held |= {(blob, "data") for blob in sources if self._is_held(blob, "data")}

    def _expect_new_weights(self) -> None:
        self.weights_version += 1
        if not all(recall.has_all_originals for recall in self._recalls):
            for param in self.params:
                self._preserve(param)
            for recall in self._recalls:
                recall.has_all_originals = True

    def _twins(self, blob: Blob, part: Part) -> list[tuple["Ledger", Blob]]:
        """Every blob on the same memory, itself included, with its ledger."""
        if part == "diff" or blob not in self.params:
            return [(self, blob)]
        return [(ledger, twin) for ledger in self._group for twin in ledger._params_on(blob.memory["data"])]

    def _params_on(self, memory: SyncedMemory) -> list[Blob]:
        if self._by_memory is None:
            self._by_memory = defaultdict(list)
            for param in self.params:
                self._by_memory[param.memory["data"]].append(param)
        return self._by_memory.get(memory, [])

    def _is_held(self, blob: Blob, part: Part) -> bool:
        return any(twin.is_held(part) for _, twin in self._twins(blob, part))

    def _preserve(self, param: Blob) -> None:
        """Give each pass that may yet be recomputed a copy of the parameter as it used it."""
        if lacking := [recall for recall in self._recalls if param not in recall.originals]:
            original = self._as_last_used.get(param) or param.snapshot()
            for recall in lacking:
                recall.originals[param] = original


def same_data(blob: Blob, other: Blob) -> bool:
    return np.array_equal(blob.view("data", CPU), other.view("data", CPU))
