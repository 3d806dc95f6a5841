"""Runs whole passes of a net for training and testing, and collects their losses and outputs."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from caffe.net import Net
from caffe.plan import Settings
from caffe_core import Array, Device, cuda
from caffe_prototxt.errors import located, require, shape_text


class Runner:
    def __init__(self, net: Net) -> None:
        self.net, self.passes = net, net.passes
        self.last = len(net.graph.nodes) - 1
        self._losses = [(net.blobs[value.name], value.loss_weight) for value in net.graph.shapes if value.loss_weight]

    def forward(self) -> float:
        """Returns the loss."""
        with located(self.net.source):
            self.passes.forward(0, self.last, self.net.settings)
        return self._loss()

    def forward_backward(self, settings: Settings) -> float:
        """Returns the loss as soon as it is known. A GPU is still busy with the backward pass then."""
        with located(self.net.source), settings.device.active():
            self.passes.tracker.lazy.forget_diffs()
            self.passes.forward(0, self.last, settings, verify=False)
            side_stream = _side_stream(settings.device)
            self.passes.backward(0, self.last, settings)
            with side_stream:
                self.passes.verify(0, self.last)
                return self._loss()

    def outputs(self) -> dict[str, Array]:
        return {name: self.net.blobs[name].cpu_data() for name in self.net.outputs}

    def _loss(self) -> float:
        return sum((weight * float(blob.cpu_data().sum()) for blob, weight in self._losses), 0.0)


class Score:
    """The means of a net's loss and outputs over its batches."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.count, self._loss = runner, 0, 0.0
        self._sums: dict[str, Array] = {}

    def batches(self, count: int) -> Iterator[dict[str, Array]]:
        """Runs and counts each batch, and gives its outputs."""
        source = self.runner.net.source
        for _ in range(count):
            self._loss += self.runner.forward()
            outputs = self.runner.outputs()
            for name, array in outputs.items():
                total = self._sums.setdefault(name, np.zeros(array.shape))
                change = f"its shape changes from {shape_text(total.shape)} to {shape_text(array.shape)}"
                require(total.shape == array.shape, f"{source}: the output '{name}' has no mean, since {change}")
                total += array
            self.count += 1
            yield outputs

    @property
    def loss(self) -> float:
        return self._loss / max(self.count, 1)

    @property
    def outputs(self) -> dict[str, Array]:
        return {name: np.asarray(total / self.count) for name, total in self._sums.items()}


def _side_stream(device: Device) -> AbstractContextManager[Any]:
    """A second stream, which waits for the work queued so far but not for any that is queued after this call."""
    if not device.is_gpu:
        return nullcontext()
    stream = _reading_stream(device)
    stream.wait_event(cuda.cupy().cuda.get_current_stream().record())
    return stream


@functools.cache
def _reading_stream(device: Device) -> Any:
    return cuda.cupy().cuda.Stream(non_blocking=True)
