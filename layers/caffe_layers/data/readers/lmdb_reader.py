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

_MAP_HEADROOM = 64 << 30  # bytes of address space, since a mapping cannot grow while it is being read
_MAX_READERS = 2048  # in all processes together; LMDB's default is 126
_READ_ALL = "import lmdb, sys; all(lmdb.open(sys.argv[1], readonly=True, lock=False).begin().cursor())"

# lmdb refuses to open a database twice in one process, as a TRAIN and a TEST net would.
_environments: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()
_opening = threading.Lock()


class LmdbReader:
    """A read transaction, which sees the records that existed when it began, as Caffe's cursor does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with self._translated_errors():
            self._environment = _environment(folder)
            self._has_lock = self._environment.flags()["lock"]
            # The transaction is dropped but never aborted: in a forked child, that would release the parent's lock.
            self._transaction = self._environment.begin(buffers=True)
            _require_not_truncated(folder, self._environment)
            require(self._transaction.cursor().first(), "the database is empty")

    def records(self) -> Iterator[tuple[Buffer, Buffer]]:
        """Keys and values, epoch after epoch. They are views of the mapped file, valid while the reader lives."""
        with self._translated_errors():
            while True:
                yield from self._transaction.cursor()

    def require_intact(self) -> None:
        """Raise if the database changed while we had no read lock, since the writer may have reused our pages."""
        if not self._has_lock and self._environment.info()["last_txnid"] != self._transaction.id():
            raise CaffeError(f"{self._folder}: it has changed, and to read it meanwhile needs a writable lock.mdb")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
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
        environment = read(map_size=status.st_size + _MAP_HEADROOM, max_readers=_MAX_READERS, mode=0o666)
    except lmdb.Error:  # The folder may be read-only, or on a file system without locks.
        return read(lock=False)
    environment.reader_check()  # This frees the locks of readers that were killed.
    return environment


def _require_not_truncated(folder: Path, environment: Any) -> None:
    """Refuse a truncated data.mdb, since reading past the end of a mapped file kills the process with SIGBUS."""
    pages, tree = environment.info()["last_pgno"] + 1, environment.stat()
    status = (folder / "data.mdb").stat()  # after the pages are counted, since a writer may be adding more
    size, needed = status.st_size, pages * tree["psize"]
    used = (tree["branch_pages"] + tree["leaf_pages"] + tree["overflow_pages"]) * tree["psize"]
    # Last pages that were freed in the transaction that made them are never written, and never read.
    whole = size >= needed or (size > used and size % tree["psize"] == 0 and _can_be_read(folder, status.st_mtime_ns))
    require(whole, f"data.mdb is cut short: it has {size:,} bytes of {needed:,}")


@functools.cache
def _can_be_read(folder: Path, version: int) -> bool:
    """Read every record in a child process, which may crash. `version` only keys the cache."""
    return subprocess.run([sys.executable, "-P", "-c", _READ_ALL, folder], capture_output=True).returncode == 0
