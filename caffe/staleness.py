"""All that can go stale between a net's blobs and its plans, in both directions.

Plans keep values that the blobs have not been shown yet; users edit blobs that plans have packed or will
recompute from. The ledger hears of every access to a blob, and settles these just in time.
"""

import weakref
from collections.abc import Iterable

import numpy as np

from caffe.graph import Value
from caffe.plan import Plan
from caffe.recall import ForwardRecall, Recall
from caffe_core import CPU, Blob, Device, caffe_copy, caffe_set
from caffe_core.blob import PARTS, Part


class Ledger:
    def __init__(self, activations: Iterable[Blob], params: Iterable[Blob], loss_weights: dict[Blob, float]) -> None:
        self.params, self.loss_weights = set(params), loss_weights
        self.kept: set[Value] = set()  # values that the user has asked for, which later plans will keep
        # Each count rises when what it names has changed.
        self.weights_version = self.shapes_version = self.plans_version = 0
        self._unshown: dict[Part, dict[Blob, Recall]] = {part: {} for part in PARTS}
        self._recalls: weakref.WeakSet[Recall] = weakref.WeakSet()
        self._held: set[tuple[Blob, Part]] = set()  # handed out for writing, and perhaps still held
        self._as_last_used: dict[Blob, Blob] = {}  # copies of the parameters among those
        for blob in (*activations, *self.params):
            blob.watchers.append(self)

    # What blobs report

    def before_access(self, blob: Blob, part: Part, device: Device, writing: bool) -> None:
        self.show(blob, part)
        if writing and not device.is_gpu:
            self._held.add((blob, part))
        if writing and part == "data" and blob in self.params:
            self.weights_version += 1
            self._preserve(blob)

    def after_reshape(self, blob: Blob, moved: bool) -> None:
        self.shapes_version += 1
        self.plans_version += moved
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

    def outdate(self, plan: Plan, new: Recall) -> None:
        """Let earlier passes that are still needed save what `plan` is about to overwrite."""
        first, last = plan.nodes[0].index, plan.nodes[-1].index
        for recall in list(self._recalls):
            nodes = recall.plan.nodes
            if (
                isinstance(recall, ForwardRecall)
                and recall is not new
                and nodes[0].index <= last
                and first <= nodes[-1].index
            ):
                recall.outdate(plan)

    def after_pass(self) -> None:
        """Held arrays are live views, as in pycaffe: bring them up to date."""
        self._held = {(blob, part) for blob, part in self._held if blob.is_held(part)}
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

    def _preserve(self, param: Blob) -> None:
        """Give each pass that may yet be recomputed a copy of the parameter as it used it."""
        if lacking := [recall for recall in self._recalls if param not in recall.originals]:
            original = self._as_last_used.get(param) or param.snapshot()
            for recall in lacking:
                recall.originals[param] = original


def same_data(blob: Blob, other: Blob) -> bool:
    return np.array_equal(blob.view("data", CPU), other.view("data", CPU))
