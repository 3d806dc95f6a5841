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
from caffe_core.threads import ThreadPool
from caffe_layers import Layer
from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.schema import LayerParameter
from caffe_prototxt.strings import as_path

_PREFETCH_COUNT = 3
_CANCEL_TIMEOUT = 2  # seconds; the garbage collector may drop a net on the very thread that is waited for


class SourceParameter(Protocol):
    source: str
    batch_size: int


class Batch:
    """Reusable blobs that the prefetching thread fills and the net copies from."""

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

    Record numbers keep counting from one epoch to the next, and a batch depends only on `seed` and its first number.
    So training can resume anywhere, and several ranks together read the same records as a single process would.
    """

    bottoms = (0, 0)
    on_host = True

    @property
    def source_param(self) -> SourceParameter:
        raise NotImplementedError

    def open(self) -> list[Shape]:
        raise NotImplementedError

    def read(self, batch: Batch, start: int) -> None:
        """Fill the batch with the records from number `start` on. Reading in increasing order is fastest."""
        raise NotImplementedError

    def copy_to_tops(self, batch: Batch, top: Sequence[Blob]) -> None:
        for target, blob in zip(top, batch.blobs, strict=False):
            self.set_data(target, self.data(blob))

    @classmethod
    def set_batch_size(cls, spec: LayerParameter, size: int) -> None:
        cls(spec).source_param.batch_size = size

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.source, self.batch_size = Path(as_path(self.source_param.source)), self.source_param.batch_size
        require(self.source_param.source, "source is missing")
        require(self.batch_size > 0, "batch_size must be given and be at least 1")
        self.seed = new_seed()
        self.position = 0  # the number of records that all ranks together have used
        self.rank, self.ranks = 0, 1
        self.shapes = self.open()
        self._reader = ThreadPool(1, self.type)
        self._prefetched: collections.deque[Future[Batch]] = collections.deque()
        _fork_registry(self.type).add(self)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return self.shapes

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        if not self._prefetched:
            weakref.finalize(top[0], _cancel_reads, weakref.ref(self))  # The top is freed with the net.
        while len(self._prefetched) < _PREFETCH_COUNT:
            self._request(Batch([Blob(dtype=self.dtype) for _ in self.shapes]))
        try:
            batch = self._prefetched[0].result()
        except CaffeError:
            self.seek(self.seed, self.position)  # Drop the future, whose traceback would keep the net alive.
            raise
        self._prefetched.popleft()
        self.position += self.stride
        self.shapes = [blob.shape for blob in batch.blobs]
        for target, blob in zip(top, batch.blobs, strict=False):
            target.reshape_like(blob)
        self.copy_to_tops(batch, top)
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
        self._prefetched.clear()
        self.seed, self.position = seed, position

    def finish_reading(self) -> None:
        wait(list(self._prefetched))

    def _request(self, batch: Batch) -> None:
        start = self.position + len(self._prefetched) * self.stride + self.rank * self.batch_size
        self._prefetched.append(self._reader.submit(self._load, batch, start, self.device))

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


def _cancel_reads(reference: weakref.ref[Source]) -> None:
    """Pending reads would keep the layer, and its files open, after a script has dropped the net."""
    if source := reference():
        for read in source._prefetched:
            read.cancel()
        wait(source._prefetched, _CANCEL_TIMEOUT)
        source._prefetched.clear()


@functools.cache
def _fork_registry(kind: str) -> weakref.WeakSet[Source]:
    """The layers of one type, whose pending reads a fork waits for.

    Fork hooks run newest first. A hook for each type puts HDF5Data's before h5py's, whose lock would block its reads.
    """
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
    """The non-blank lines of a list file, stripped, with their line numbers."""
    return ((number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip())
