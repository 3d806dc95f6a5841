"""Reading an LMDB, which another process may be writing."""

import functools
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from caffe_layers.data.readers.databases import Buffer
from caffe_prototxt.errors import CaffeError, located, require

_ROOM_TO_GROW = 64 << 30  # bytes of address space, since a mapping cannot grow while it is being read
_MOST_READERS = 2048  # in all processes together; LMDB's default is 126
_READ_ALL = "import lmdb, sys; all(lmdb.open(sys.argv[1], readonly=True, lock=False).begin().cursor())"

# lmdb refuses to open a database twice in one process, as a TRAIN and a TEST net would.
_environments: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()
_opening = threading.Lock()


class LmdbReader:
    """It sees the records that were there when it was made, as Caffe's cursor does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with self._explained():
            self._environment = _environment(folder)
            self._has_lock = self._environment.flags()["lock"]
            # It is never aborted, only dropped: an abort in a forked child would release the parent's lock.
            self._transaction = self._environment.begin(buffers=True)
            _require_whole(folder, self._environment)
            require(self._transaction.cursor().first(), "the database is empty")

    def records(self) -> Iterator[tuple[Buffer, Buffer]]:
        """Over and over. They are views of the mapped file, which last as long as the reader."""
        with self._explained():
            while True:
                yield from self._transaction.cursor()

    def require_intact(self) -> None:
        """A writer reuses the pages of a reader that has no lock."""
        if not self._has_lock and self._environment.info()["last_txnid"] != self._transaction.id():
            raise CaffeError(f"{self._folder}: it has changed, and to read it meanwhile needs a writable lock.mdb")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import lmdb

        with located(self._folder):
            try:
                yield
            except lmdb.Error as error:
                in_use = "already open in this process" in str(error)
                require(not in_use, "this program has it open, and lmdb allows that only once; close it first")
                raise CaffeError(f"this is not a readable LMDB database: {error}") from error


def _environment(folder: Path) -> Any:
    file = folder / "data.mdb"
    require(file.exists() or not folder.exists(), "this is not an LMDB folder: it has no data.mdb")
    status = file.stat()
    with _opening:
        environment = _environments.get((status.st_dev, status.st_ino))
        if environment is None:
            environment = _environments[status.st_dev, status.st_ino] = _open(folder, status)
    return environment


def _open(folder: Path, status: os.stat_result) -> Any:
    import lmdb

    # A forked child would release a spare transaction, which is the parent's.
    read = functools.partial(lmdb.open, bytes(folder), readonly=True, max_spare_txns=0)
    try:
        environment = read(map_size=status.st_size + _ROOM_TO_GROW, max_readers=_MOST_READERS, mode=0o666)
    except lmdb.Error:  # The folder may be read-only, or on a file system without locks.
        return read(lock=False)
    environment.reader_check()  # This frees the locks of readers that were killed.
    return environment


def _require_whole(folder: Path, environment: Any) -> None:
    """Reading past the end of the mapped file would kill the process."""
    pages, tree = environment.info()["last_pgno"] + 1, environment.stat()
    status = (folder / "data.mdb").stat()  # after the pages are counted, since a writer may be adding more
    size, needed = status.st_size, pages * tree["psize"]
    used = (tree["branch_pages"] + tree["leaf_pages"] + tree["overflow_pages"]) * tree["psize"]
    # Last pages that were freed in the transaction that made them are never written, and never read.
    whole = size >= needed or (size > used and size % tree["psize"] == 0 and _can_be_read(folder, status.st_mtime_ns))
    require(whole, f"data.mdb is cut short: it has {size:,} bytes of {needed:,}")


@functools.cache
def _can_be_read(folder: Path, version: int) -> bool:
    """Tried in a process that may die of it."""
    return subprocess.run([sys.executable, "-P", "-c", _READ_ALL, folder], capture_output=True).returncode == 0
