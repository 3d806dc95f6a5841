"""Writing HDF5 files. The library crashes after a failed write, so it gets a file object that hides the failure."""

import io
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from caffe_prototxt.errors import StrPath, require
from caffe_prototxt.interrupts import uninterrupted

_CHUNK_VALUES = 1 << 14  # A chunk is whole rows, which are written without gathering.


class Transaction(io.FileIO):
    """A file to which appends go at once, while overwrites wait for `commit`, so that a failure can be rolled back."""

    def __init__(self, path: StrPath, mode: str) -> None:
        super().__init__(path, mode)
        self.original_size = 0
        self.edits: list[tuple[int, bytes]] = []  # pending overwrites, each with its offset
        self.failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        start, whole = self.tell(), memoryview(content).cast("B")
        if edit := bytes(whole[: max(self.original_size - start, 0)]):
            self.edits.append((start, edit))
        self._write_at(start + len(edit), whole[len(edit) :])
        return len(whole)

    def readinto(self, buffer: Any, /) -> int:
        start, whole = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(whole) or 0
        for offset, edit in self.edits:
            first, end = max(start, offset), min(start + count, offset + len(edit))
            if first < end:
                whole[first - start : end - start] = edit[first - offset : end - offset]
        return count

    def truncate(self, size: int | None = None, /) -> int:
        size = max(self.tell() if size is None else size, self.original_size)
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
        return size

    def commit(self) -> None:
        for offset, edit in self.edits:
            self._write_at(offset, memoryview(edit))
        if self.failure:
            raise self.failure

    def _write_at(self, offset: int, content: memoryview) -> None:
        try:
            while content and not self.failure:
                self.seek(offset)
                count = super().write(content)
                offset, content = offset + count, content[count:]
        except OSError as error:
            self.failure = error


@contextmanager
def transaction(path: StrPath, mode: str) -> Iterator[Transaction]:
    """A file for h5py, which keeps all that the block writes or none of it."""
    with uninterrupted(), Transaction(path, mode) as file:
        _lock(file)
        file.original_size = os.fstat(file.fileno()).st_size
        try:
            yield file
            file.commit()
        except BaseException:
            file.truncate(file.original_size)
            raise


def _lock(file: Transaction) -> None:
    """Take the lock that HDF5 takes on files that it opens itself, which keeps readers and other writers out."""
    if sys.platform != "win32" and os.environ.get("HDF5_USE_FILE_LOCKING") not in ("FALSE", "0"):
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Any other error is from a file system without locks.
            require(not isinstance(error, BlockingIOError), "it is open elsewhere, so it cannot be written")


def write_datasets(
    target: Transaction, datasets: Mapping[str, Any], groups: Mapping[str, Mapping[str, Any]] | None = None
) -> None:
    """The keys are paths in the file. A group has to be listed only if it is empty or has attributes."""
    import h5py

    with h5py.File(target, "w") as file:
        for name, attributes in (groups or {}).items():
            if not target.failure:
                file.create_group(name).attrs.update(attributes)
        for name, values in datasets.items():
            if not target.failure:  # The library would go on to read back what was never written.
                file[name] = values


def append_rows(target: Transaction, datasets: Mapping[str, Any]) -> None:
    """Lengthen the datasets, or start them if the file is empty."""
    import h5py

    with h5py.File(target, "r+" if target.original_size else "w") as file:
        for name, rows in datasets.items():
            if target.original_size:
                dataset = file[name]
                end = len(dataset)
                dataset.resize(end + len(rows), axis=0)
                dataset[end:] = rows
            else:
                row = [max(size, 1) for size in rows.shape[1:]]
                chunk = max(_CHUNK_VALUES // math.prod(row), 1), *row
                file.create_dataset(name, data=rows, maxshape=(None, *row), chunks=chunk)
