"""The base of layers that read batches from files, ahead of the net and on a thread of their own."""

import collections
import functools
import os
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import DTypeLike

from caffe_core import CPU, Array, Blob, Device, Shape, cuda
from caffe_core.random import new_seed
from caffe_core.threads import Threads
from caffe_layers.layer import Layer
from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.schema import LayerParameter
from caffe_prototxt.strings import as_path

_BATCHES_AHEAD = 3
_LONGEST_WAIT = 2  # seconds; the garbage collector may drop a net on the very thread that is waited for


class SourceParameter(Protocol):
    source: str
    batch_size: int


class Batch:
    """Blobs that the reading thread fills and the net copies from, over and over."""

    def __init__(self, blobs: list[Blob]) -> None:
        self.blobs = blobs
        self.copied: Any = None  # the CUDA event after which the blobs may be filled again

    def array(self, index: int, shape: Shape, dtype: DTypeLike | None = None) -> Array:
        """The host array to fill for one top."""
        if dtype is not None and dtype != self.blobs[index].dtype:
            self.blobs[index] = Blob(dtype=dtype)
        self.blobs[index].reshape(*shape)
        return self.blobs[index].overwritten_view("data", CPU)


class Source(Layer):
    """A subclass defines `open`, which finds the tops' shapes, and `read`, which fills a batch.

    The records are numbered on through the epochs, and a batch follows from `seed` and its first number alone.
    So training resumes anywhere, and several processes read between them just what one would.
    """

    bottoms = (0, 0)
    on_host = True

    @property
    def source_param(self) -> SourceParameter:
        raise NotImplementedError

    def open(self) -> list[Shape]:
        raise NotImplementedError

    def read(self, batch: Batch, start: int) -> None:
        """It is quickest when each `start` is a little above the last."""
        raise NotImplementedError

    def deliver(self, batch: Batch, top: Sequence[Blob]) -> None:
        for target, blob in zip(top, batch.blobs, strict=False):
            self.set_data(target, self.data(blob))

    @classmethod
    def set_batch_size(cls, spec: LayerParameter, size: int) -> None:
        cls(spec).source_param.batch_size = size

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.source, self.batch_size = Path(as_path(self.source_param.source)), self.source_param.batch_size
        require(self.source_param.source, "source is missing")
        require(self.batch_size > 0, "batch_size must be given and be at least 1")
        self.seed, self.position = new_seed(), 0  # The position counts the records that all ranks have used.
        self.rank, self.ranks = 0, 1
        self.shapes = self.open()
        self._reader = Threads(1, self.type)
        self._ahead: collections.deque[Future[Batch]] = collections.deque()
        _finished_before_a_fork(self.type).add(self)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return self.shapes

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        if not self._ahead:
            weakref.finalize(top[0], _abandon_reading, weakref.ref(self))  # The top goes when the net does.
        while len(self._ahead) < _BATCHES_AHEAD:
            self._request(Batch([Blob(dtype=self.dtype) for _ in self.shapes]))
        try:
            batch = self._ahead[0].result()
        except CaffeError:
            self.seek(self.seed, self.position)  # The error's traceback holds the net, so this must not hold the error.
            raise
        self._ahead.popleft()
        self.position += self.stride
        self.shapes = [blob.shape for blob in batch.blobs]
        for target, blob in zip(top, batch.blobs, strict=False):
            target.reshape_like(blob)
        self.deliver(batch, top)
        if self.device.is_gpu:
            batch.copied = cuda.cupy().cuda.get_current_stream().record()
        self._request(batch)

    @property
    def stride(self) -> int:
        """The records that a pass uses, on all ranks together."""
        return self.batch_size * self.ranks

    def seek(self, seed: int, position: int) -> None:
        self.finish_reading()
        self.device.synchronize()  # The batches may still be being copied.
        self._ahead.clear()
        self.seed, self.position = seed, position

    def finish_reading(self) -> None:
        wait(list(self._ahead))

    def _request(self, batch: Batch) -> None:
        start = self.position + len(self._ahead) * self.stride + self.rank * self.batch_size
        self._ahead.append(self._reader.submit(self._load, batch, start, self.device))

    def _load(self, batch: Batch, start: int, device: Device) -> Batch:
        with device.active():
            if batch.copied:
                batch.copied.synchronize()
            self.read(batch, start)
            if device.is_gpu:
                with _upload_stream(device):
                    for blob in batch.blobs:
                        blob.view("data", device)
        return batch


def _abandon_reading(reference: weakref.ref[Source]) -> None:
    """Pending reads would keep the layer, and its files open, after a script has dropped the net."""
    if source := reference():
        for read in source._ahead:
            read.cancel()
        wait(source._ahead, _LONGEST_WAIT)
        source._ahead.clear()


@functools.cache
def _finished_before_a_fork(kind: str) -> weakref.WeakSet[Source]:
    """The latest hook runs first. With one for each kind, HDF5's comes before h5py's, which locks out its reads."""
    sources = weakref.WeakSet[Source]()

    def finish() -> None:
        for source in list(sources):
            source.finish_reading()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=finish)
    return sources


@functools.cache
def _upload_stream(device: Device) -> Any:
    """A stream beside the net's, so that a batch is copied while the net computes."""
    return cuda.cupy().cuda.Stream(non_blocking=True)


def listed_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines of a list file that say anything, trimmed, with their numbers."""
    return ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip())
