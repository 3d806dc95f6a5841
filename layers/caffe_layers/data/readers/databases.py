"""Reading a database's records in key order, epoch after epoch, without altering it."""

import atexit
import itertools
import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from caffe_prototxt.errors import CaffeError, located, require

Buffer = bytes | memoryview

_MAX_SKIP = 1 << 16  # records; for a longer jump the cursor restarts, so that it can skip whole epochs
_MAX_OPEN_FILES = 64  # RocksDB would open them all, and LevelDB makes one for every 2 MB.


class Cursor:
    """Reads a database's records by number. The numbers keep counting from one epoch to the next."""

    def __init__(self, records: Callable[[], Iterator[tuple[Buffer, Buffer]]]) -> None:
        self._open, self._records = records, records()
        self._position: float = 0

    def take(self, start: int, count: int) -> list[tuple[Buffer, Buffer]]:
        gap = start - self._position
        if not 0 <= gap <= _MAX_SKIP:
            self._records, gap = self._from(start), 0
        self._position = math.inf  # If the iterator raises, it cannot be resumed, so the next call must restart.
        records = list(itertools.islice(self._records, int(gap), int(gap) + count))
        self._position = start + count
        return records

    def _from(self, start: int) -> Iterator[tuple[Buffer, Buffer]]:
        """A new iterator at record `start`. It reads less than two epochs to get there, however large `start` is."""
        records, first_key = self._open(), None
        for index, record in enumerate(records):
            if index == start:
                break
            if record[0] == first_key:
                return self._from(start % index)
            first_key = bytes(record[0]) if first_key is None else first_key
        return itertools.chain([record], records)


def leveldb_records(folder: Path) -> Iterator[tuple[Buffer, Buffer]]:
    import rocksdict

    with located(folder), _temporary_folder() as links:
        require(not (folder / "data.mdb").exists(), "this is an LMDB database; add 'backend: LMDB' to data_param")
        # RocksDB reads LevelDB's files, but leaves one of its own beside them even when read-only.
        for file in folder.iterdir():
            if re.fullmatch(r"CURRENT|MANIFEST-\d+|\d+\.(log|ldb|sst)", file.name):
                Path(links, file.name).symlink_to(file.absolute())
        require(Path(links, "CURRENT").exists(), "this is not a LevelDB folder: it has no file named CURRENT")
        try:
            options = rocksdict.Options(raw_mode=True)
            options.set_max_open_files(_MAX_OPEN_FILES)
            cursor = rocksdict.Rdict(links, options, access_type=rocksdict.AccessType.read_only()).iter()
            while True:
                cursor.seek_to_first()
                empty = not cursor.valid()
                while cursor.valid():
                    yield cursor.key(), cursor.value()
                    cursor.next()
                cursor.status()
                if empty:
                    break
        except Exception as error:  # rocksdict raises nothing more specific.
            raise CaffeError(f"this is not a readable LevelDB database: {error}".replace(links, str(folder))) from error
        raise CaffeError("the database is empty")


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """A temporary folder that, unlike TemporaryDirectory's, a forked child does not remove at its exit."""
    folder, owner = tempfile.mkdtemp(prefix="caffe-py-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    try:
        yield folder
    finally:
        atexit.unregister(remove)
        remove()
