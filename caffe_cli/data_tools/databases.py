"""Writing an LMDB or LevelDB database atomically: it appears complete or not at all."""

import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from caffe_prototxt.errors import CaffeError, located, require

Records = Iterable[tuple[bytes, bytes]]  # in the order of their keys

LONGEST_KEY = 511  # LMDB's limit
_TRANSACTION_BYTES = 16 << 20
_DATABASE_FILE = r"(data|lock)\.mdb|CURRENT|LOCK|LOG(\.old)?|MANIFEST-\d+|\d+\.(log|ldb|sst)"


def write_database(folder: str, backend: str, records: Records) -> None:
    with _replacing_database(folder) as temporary:
        if backend == "lmdb":
            _write_lmdb(temporary, records)
        else:
            from caffe_cli.data_tools.leveldb import write_leveldb

            write_leveldb(temporary, records)


def _write_lmdb(folder: Path, records: Records) -> None:
    try:
        with lmdb.open(bytes(folder), lock=False, sync=False, mode=0o666) as database:
            page = database.stat()["psize"]
            for group in _transactions(records, page):
                used = (database.info()["last_pgno"] + 1) * page
                database.set_mapsize(used + 2 * sum(len(value) + page for _, value in group) + _TRANSACTION_BYTES)
                with database.begin(write=True) as transaction:
                    transaction.cursor().putmulti(group, append=True)
            database.sync(True)
    except lmdb.Error as error:
        raise OSError(error) from error


def _transactions(records: Records, page: int) -> Iterator[list[tuple[bytes, bytes]]]:
    group, size = [], 0
    for key, value in records:
        group.append((key, value))
        if (size := size + len(value) + page) > _TRANSACTION_BYTES:
            yield group
            group, size = [], 0
    yield group


@contextmanager
def _replacing_database(destination: str) -> Iterator[Path]:
    """A new folder that takes the destination's place if the block succeeds."""
    path = Path(destination).resolve()
    new, old = (path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.{ending}") for ending in ("tmp", "old"))
    _require_only_database(destination)
    try:
        new.mkdir()
        yield new
        _require_only_database(destination)
        if path.exists():
            path.rename(old)
        new.rename(path)
    except OSError as error:
        raise CaffeError(f"{destination}: {error.strerror or error}") from error
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)


def _require_only_database(folder: str) -> None:
    with located(folder):
        for file in Path(folder).iterdir() if Path(folder).exists() else ():
            fits = re.fullmatch(_DATABASE_FILE, file.name) and file.is_file()
            require(fits, f"--overwrite replaces only a database, and '{file.name}' is not part of one")
