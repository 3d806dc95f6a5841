"""A file of named blobs, as `run --output` writes it, which stays open while they are read one by one."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from caffe_cli.inputs.arrays import ARRAY_SUFFIXES, HDF5_SUFFIXES, Npy, pieces_of, reading
from caffe_core import Array, Shape
from caffe_prototxt.errors import require
from caffe_prototxt.interrupts import uninterrupted

POSITION = "position"  # an attribute that orders HDF5's datasets, since the format orders them only within a group
UNNAMED = "array"  # the name of a .npy file's array
_PIECE = 1 << 20  # elements


def hdf5_name(name: str) -> str:
    """HDF5 reads a name as a path, and so drops leading, trailing and doubled slashes."""
    return "/".join(part for part in name.split("/") if part not in ("", "."))


class BlobFile(AbstractContextManager["BlobFile"]):
    """`shapes` has the arrays of numbers in the order stored, and `others` names the rest, such as lists of files."""

    def __init__(self, path: str) -> None:
        self.path, self._stack = Path(path), ExitStack()
        self.suffix = self.path.suffix.lower()
        require(self.suffix in ARRAY_SUFFIXES, f"{path}: blobs are read from .npz, .npy and .h5 files")
        self.is_hdf5, self.is_ordered = self.suffix in HDF5_SUFFIXES, True
        self.shapes: dict[str, Shape] = {}
        self.others: list[str] = []

    def __enter__(self) -> "BlobFile":
        with ExitStack() as stack, reading(self.path):
            self._stack = stack
            for name in self._names():
                with self._array(name) as array:
                    if array.dtype.kind in "biuf" and array.shape is not None:
                        self.shapes[name] = tuple(array.shape)
                    else:
                        self.others.append(name)
            require(self.shapes, "it holds no arrays of numbers")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def pieces(self, name: str) -> Iterator[Array]:
        rows = max(_PIECE // max(math.prod(self.shapes[name][1:]), 1), 1)
        with reading(self.path), self._array(name) as array:
            yield from pieces_of(array, rows)

    def read(self, name: str) -> Array:
        return np.concatenate(list(self.pieces(name)) or [[]]).reshape(self.shapes[name])

    @uninterrupted()
    def _names(self) -> list[str]:
        if self.suffix == ".npy":
            return [UNNAMED]
        if not self.is_hdf5:
            self._file: Any = self._stack.enter_context(zipfile.ZipFile(self.path))
            return [name.removesuffix(".npy") for name in self._file.namelist() if name.endswith(".npy")]
        import h5py

        self._file = self._stack.enter_context(h5py.File(self.path, "r"))
        positions: dict[str, Any] = {}

        def visit(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset):
                positions[name] = item.attrs.get(POSITION)

        self._file.visititems(visit)
        if all(isinstance(position, np.integer) for position in positions.values()):
            return sorted(positions, key=positions.__getitem__)
        root = self._file["/"]
        self.is_ordered = bool(root.id.get_create_plist().get_link_creation_order())
        ranks = {name: rank for rank, name in enumerate(root)}
        return sorted(positions, key=lambda name: ranks[name.partition("/")[0]])

    @contextmanager
    def _array(self, name: str) -> Iterator[Any]:
        if self.is_hdf5:
            yield self._file[name]
        else:
            with self.path.open("rb") if self.suffix == ".npy" else self._file.open(f"{name}.npy") as stream:
                yield Npy(stream)
