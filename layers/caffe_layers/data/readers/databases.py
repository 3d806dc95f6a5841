"""Reading a database's records in key order, over and over, without altering it."""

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

_LONGEST_WALK = 1 << 16  # records
_MOST_OPEN_TABLES = 64  # RocksDB would open them all, and LevelDB makes one for every 2 MB.


class Cursor:
    """A database's records by number, counting on through the epochs."""

    def __init__(self, records: Callable[[], Iterator[tuple[Buffer, Buffer]]]) -> None:
        self._open, self._records = records, records()
        self._position: float = 0

    def take(self, start: int, count: int) -> list[tuple[Buffer, Buffer]]:
        gap = start - self._position
        if not 0 <= gap <= _LONGEST_WALK:
            self._records, gap = self._from(start), 0
        self._position = math.inf  # A reader that fails is spent, and the next call must open another.
        records = list(itertools.islice(self._records, int(gap), int(gap) + count))
        self._position = start + count
        return records

    def _from(self, start: int) -> Iterator[tuple[Buffer, Buffer]]:
        """It walks less than two epochs, however far the start is."""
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
            options.set_max_open_files(_MOST_OPEN_TABLES)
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
    """Unlike TemporaryDirectory's, it is not removed by a forked child while the parent still needs it."""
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
