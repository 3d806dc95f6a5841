"""The parameters that a solver moves, their history, and the program that moves them."""

import functools
from typing import NamedTuple

import numpy as np

from caffe.net import Net
from caffe.plan import Settings
from caffe_core import Array, Blob, Head, SyncedMemory
from caffe_kernels import backend_for
from caffe_kernels.backend import Launch, Task
from caffe_kernels.rules import Numbers, Rule
from caffe_kernels.update import Learner, NumbersOnDevice, cut, update_plainly
from caffe_prototxt.schema import ParamSpec


class Parameter(NamedTuple):
    blob: Blob
    lr_mult: float
    decay_mult: float
    has_gradient: bool


def parameters(net: Net) -> list[Parameter]:
    """In Caffe's order, with a shared one only where it first appears."""
    users: dict[SyncedMemory, list[tuple[Blob, ParamSpec, bool]]] = {}
    for layer in (node.layer for node in net.graph.nodes):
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
    def __init__(self, net: Net, rule: Rule) -> None:
        self.net, self.rule, self.parameters = net, rule, parameters(net)
        # As in Caffe: all the first accumulators, then all the second ones, whether or not a parameter learns.
        self.history = [Blob(each.blob.shape, each.blob.dtype) for each in self.parameters * rule.accumulators]
        self._moving = [
            (each, self.history[index :: len(self.parameters)])
            for index, each in enumerate(self.parameters)
            if (each.lr_mult or each.has_gradient) and each.blob.count
        ]
        self._bound_for: tuple[Settings, bool] | None = None
        self._bound_to: list[tuple[Blob, object]] = []

    def gradients(self, settings: Settings, clips: bool) -> list[Array]:
        """The diffs as flat arrays on the device, for writing."""
        self._claim(settings, clips)
        return [learner.diff for learner in self._learners]

    def run(self, numbers: Numbers, settings: Settings, clips: bool) -> None:
        if self._moving:
            self._claim(settings, clips)
            self._numbers.write(numbers)
            self._program.run()

    def _claim(self, settings: Settings, clips: bool) -> None:
        """The program holds bare pointers, so tell the memory what is about to happen to it."""
        if self._bound_for != (settings, clips) or any(blob.memory is not memory for blob, memory in self._bound_to):
            self._bind(settings, clips)
        here = Head.HEAD_AT_GPU if settings.device.is_gpu else Head.HEAD_AT_CPU
        for memory in [memory for memory in self._memories if memory.head is not here]:
            memory.mutable_on(settings.device)

    def _bind(self, settings: Settings, clips: bool) -> None:
        device, self._learners = settings.device, []
        self._bound_to = [(blob, blob.memory) for each, history in self._moving for blob in (each.blob, *history)]
        self._memories = [blob.memory["data"] for blob, _ in self._bound_to]
        self._memories += [each.blob.memory["diff"] for each, _ in self._moving]
        for each, history in self._moving:
            arrays = [each.blob.view("data", device), each.blob.view("diff", device)]
            arrays += [history[0].view("data", device), history[-1].view("data", device)]
            data, diff, first, second = (array.reshape(-1) for array in arrays)
            self._learners.append(Learner(data, diff, first, second, each.lr_mult, each.decay_mult))
        self._numbers = NumbersOnDevice(device, np.dtype(np.float64 if settings.precision == "fp64" else np.float32))
        task = Task("the solver's update", self._launches(settings, clips) if self._learners else [])
        self._program = backend_for(device).program([task], False, settings.debug)
        self._bound_for = settings, clips

    def _launches(self, settings: Settings, clips: bool) -> list[Launch]:
        if not settings.uses_kernels:
            return [functools.partial(update_plainly, self.rule, self._learners, self._numbers.array, clips)]
        if settings.device.is_gpu:
            from caffe_kernels.cuda.update import launches
        else:
            from caffe_kernels.cpu.update import launches
        return launches(self.rule, cut(self._learners), self._numbers.array, clips)
