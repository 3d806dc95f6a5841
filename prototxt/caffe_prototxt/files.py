"""Writing a file so that nobody ever finds half of it."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from caffe_prototxt.errors import StrPath, require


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
def replacing_hdf5(destination: StrPath) -> Iterator[io.FileIO]:
    """As `replacing`, with a file for HDF5's library, which may pass over a failed write and leave a hole."""
    with replacing(destination) as temporary, _RemembersFailure(temporary, "w+") as file:
        yield file
        if file.failure:
            raise file.failure


class _RemembersFailure(io.FileIO):
    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        return 0 if self.failure else super().truncate(size)
