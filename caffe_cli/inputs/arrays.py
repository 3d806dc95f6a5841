"""Arrays in .npy, .npz and HDF5 files, read a few rows at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from caffe_core import Array, Shape
from caffe_prototxt.errors import CaffeError, located, require, shape_text
from caffe_prototxt.interrupts import uninterrupted

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
ARRAY_SUFFIXES = (".npy", ".npz", *HDF5_SUFFIXES)


@dataclass(frozen=True)
class StoredArray:
    path: Path
    member: str | None  # None in a .npy file
    shape: Shape

    def __str__(self) -> str:
        return f"{self.path}" if self.member is None else f"{self.path}: '{self.member}'"

    def pieces(self, rows: int) -> Iterator[Array]:
        """The array in pieces of `rows` rows. A scalar comes as one piece."""
        with _opened(self.path, self.member) as array:
            yield from pieces_of(array, rows)


def pieces_of(array: Any, rows: int) -> Iterator[Array]:
    """`array` is an Npy or an HDF5 dataset."""
    for start in range(0, array.shape[0], rows) if array.shape else ():
        with nullcontext() if isinstance(array, Npy) else uninterrupted():
            piece = array[start : start + rows]
        yield piece
    if not array.shape:
        yield np.reshape(array[()], 1)


def members(path: Path) -> list[str | None]:
    """The names of a file's arrays."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            return [None]
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        return _datasets(path)


@uninterrupted()
def _datasets(path: Path) -> list[str | None]:
    import h5py

    names: list[str | None] = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
    return names


def stored_array(path: Path, member: str | None) -> StoredArray:
    with _opened(path, member) as array:
        stored, kind = StoredArray(path, member, tuple(array.shape or ())), array.dtype
    require(kind.kind in "biuf", f"{stored}: it holds {kind}, not numbers")
    require(all(stored.shape), f"{stored}: it is empty: {shape_text(stored.shape)}")
    return stored


class Npy:
    """The rows of a .npy stream, which may be compressed, and so must be taken in order."""

    def __init__(self, file: IO[bytes]) -> None:
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self.fortran_order, self.dtype = read_header(file)
        self.file = file
        self.whole: Array = None

    def __getitem__(self, rows: Any) -> Array:
        if self.fortran_order or not self.shape:
            self.whole = self._read(self.shape[::-1]).T if self.whole is None else self.whole
            return self.whole[rows]
        return self._read((len(range(self.shape[0])[rows]), *self.shape[1:]))

    def _read(self, shape: Shape) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        content = self.file.read(size)
        require(len(content) == size, "it is cut short")
        return np.frombuffer(content, self.dtype).reshape(shape)


@contextmanager
def _opened(path: Path, member: str | None) -> Iterator[Any]:
    with reading(path):
        if member is None:
            with path.open("rb") as file:
                yield Npy(file)
        elif path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as stream:
                yield Npy(stream)
        else:
            import h5py

            with h5py.File(path, "r") as datasets:
                yield datasets[member]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    with located(path):
        try:
            yield
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise CaffeError(f"this is not a whole {path.suffix} file: {error}") from error
