"""Applies a solver's update rule to a net's parameters, and holds the rule's history, such as the momentum."""

import functools
from typing import NamedTuple

from caffe.net import Net
from caffe.plan import Settings
from caffe.solvers.ranks import Ranks
from caffe_core import Blob, Device, Head, SyncedMemory, caffe_copy, caffe_set
from caffe_core.precision import PRECISIONS
from caffe_kernels import backend_for
from caffe_kernels.backend import Launch, Program, Task
from caffe_kernels.rules import Hyperparameters, Rule
from caffe_kernels.update import HyperparametersOnDevice, ParamArrays, cut, update_plainly
from caffe_prototxt.schema import ParamSpec


class Parameter(NamedTuple):
    blob: Blob
    lr_mult: float
    decay_mult: float
    has_gradient: bool


def parameters(net: Net) -> list[Parameter]:
    """The net's parameters in Caffe's order. A shared parameter is listed once, where it first appears."""
    users: dict[SyncedMemory, list[tuple[Blob, ParamSpec, bool]]] = {}
    for layer in net.graph.layers:
        specs = [*layer.spec.param, *[ParamSpec()] * len(layer.blobs)]
        for index, blob in enumerate(layer.blobs):
            spec = specs[index] if layer.can_learn(index) else ParamSpec(lr_mult=0)
            users.setdefault(blob.memory["diff"], []).append((blob, spec, layer.learns(index)))
    found = []
    for uses in users.values():
        blobs, given, learning = zip(*uses, strict=True)
        merged = ParamSpec()
        for spec in given:
            merged.MergeFrom(spec)
        found.append(Parameter(blobs[0], merged.lr_mult, merged.decay_mult, any(learning)))
    return found


class Updater:
    """Updating, clearing and copying are one program each, however many parameters there are."""

    def __init__(self, net: Net, rule: Rule, clips: bool, ranks: Ranks | None) -> None:
        self.net, self.rule, self.clips, self.ranks = net, rule, clips, ranks
        found = parameters(net)
        # As in Caffe: all the first accumulators, then all the second ones, whether or not a parameter learns.
        self.history = [Blob(each.blob.shape, each.blob.dtype) for each in found * rule.accumulators]
        self._updated = [
            (each, self.history[index :: len(found)])
            for index, each in enumerate(found)
            if (each.lr_mult or each.has_gradient) and each.blob.count
        ]
        self._settings: Settings | None = None
        self._copy: Program | None = None  # bound when first needed, since it takes memory
        self._bound_to: list[tuple[Blob, object]] = []

    def update(self, numbers: Hyperparameters, after_whole_pass: bool) -> None:
        """`numbers.keep` means that the user's code runs next, and may read blobs that need the old weights."""
        settings, tracker = self.net.settings, self.net.passes.tracker
        with settings.device.active():
            tracker.before_pass()
            self._prepare_memory(settings)
            if self.ranks and self._learners:
                self.ranks.all_reduce([learner.diff for learner in self._learners])
            if not numbers.keep:
                tracker.weights.before_update({})
            else:  # `_copy_weights` reuses its buffers, which older passes may need until a whole pass replaces them.
                tracker.weights.before_update(self._copy_weights(settings) if after_whole_pass else None)
            self._numbers.write(numbers)
            self._update.run()
            tracker.after_pass()

    def clear_diffs(self) -> None:
        settings = self.net.settings
        with settings.device.active():
            self._prepare_memory(settings)
            self._clear.run()
            self.net.passes.tracker.after_pass()

    def _copy_weights(self, settings: Settings) -> dict[Blob, Blob]:
        """A copy of each parameter that an update changes, which lasts until the next call."""
        if not self._copy:
            self._copy = self._bind_copies(settings)
        for copy in self._copies.values():
            copy.memory["data"].overwritten_on(settings.device)
        self._copy.run()
        return self._copies

    def _prepare_memory(self, settings: Settings) -> None:
        """Programs write through bare pointers, so bring each SyncedMemory to the device and mark it as written."""
        if self._settings != settings or any(blob.memory is not memory for blob, memory in self._bound_to):
            self._bind(settings)
        here = Head.HEAD_AT_GPU if settings.device.is_gpu else Head.HEAD_AT_CPU
        for memory in [memory for memory in self._memories if memory.head is not here]:
            memory.mutable_on(settings.device)

    def _bind(self, settings: Settings) -> None:
        device = settings.device
        self._bound_to = [(blob, blob.memory) for each, history in self._updated for blob in (each.blob, *history)]
        self._memories = [blob.memory["data"] for blob, _ in self._bound_to]
        self._memories += [each.blob.memory["diff"] for each, _ in self._updated]
        self._learners = [_learner(each, history, device) for each, history in self._updated]
        self._numbers = HyperparametersOnDevice(device, PRECISIONS[settings.precision].blobs)
        self._update = _program(self._launches(settings) if self._learners else [], settings)
        self._clear = _program([functools.partial(caffe_set, 0, each.diff) for each in self._learners], settings)
        self._copy = None
        self._settings = settings

    def _bind_copies(self, settings: Settings) -> Program:
        copies = {each.blob.memory["data"]: Blob(each.blob.shape, each.blob.dtype) for each, _ in self._updated}
        # A parameter that is shared under another shape is a second blob on the same memory.
        blobs = (blob for blob in self.net.graph.params if blob.memory["data"] in copies)
        self._copies = {blob: copies[blob.memory["data"]].alias(blob.shape) for blob in blobs}
        pairs = ((each.blob, self._copies[each.blob]) for each, _ in self._updated)
        arrays = ([blob.view("data", settings.device) for blob in pair] for pair in pairs)
        return _program([functools.partial(caffe_copy, *pair) for pair in arrays], settings)

    def _launches(self, settings: Settings) -> list[Launch]:
        if not settings.uses_kernels:
            return [functools.partial(update_plainly, self.rule, self._learners, self._numbers.array, self.clips)]
        if settings.device.is_gpu:
            from caffe_kernels.cuda.ops.update import launches
        else:
            from caffe_kernels.cpu.ops.update import launches
        return launches(self.rule, cut(self._learners), self._numbers.array, self.clips)


def _learner(parameter: Parameter, history: list[Blob], device: Device) -> ParamArrays:
    data, first, second = (blob.view("data", device).reshape(-1) for blob in (parameter.blob, history[0], history[-1]))
    diff = parameter.blob.view("diff", device).reshape(-1)
    return ParamArrays(data, diff, first, second, parameter.lr_mult, parameter.decay_mult)


def _program(launches: list[Launch], settings: Settings) -> Program:
    tasks = [Task("the solver's update", launches)] if launches else []
    return backend_for(settings.device).program(tasks, False, settings.debug)
