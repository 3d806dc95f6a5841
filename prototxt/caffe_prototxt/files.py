"""Replacing a file atomically, so that a failed write never leaves part of one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from caffe_prototxt.errors import StrPath, require
from caffe_prototxt.hdf5_files import Transaction, transaction


@contextmanager
def replacing(destination: StrPath) -> Iterator[Path]:
    """A temporary path that takes the destination's place if the block succeeds."""
    path = Path(destination).resolve()
    require(path.parent.is_dir(), f"the folder {path.parent} does not exist")
    require(path.is_file() or not path.exists(), "this is not a regular file")
    temporary = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:  # A full disk may show only now, and a power cut must not empty it.
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replacing_hdf5(destination: StrPath) -> Iterator[Transaction]:
    """As `replacing`, with a file for h5py."""
    with replacing(destination) as temporary, transaction(temporary, "w+") as file:
        yield file
