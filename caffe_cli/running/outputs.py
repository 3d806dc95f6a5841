"""The wanted blobs of all passes, kept on disk until they become one file."""

import math
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from caffe_cli.running.arrays import HDF5_SUFFIXES
from caffe_core import Array, Shape
from caffe_prototxt.errors import require, some_names
from caffe_prototxt.files import replacing

IMAGE_FILES = "image_files"  # the array that says which image each row is of


class Spool:
    """One blob's arrays, to be joined along `axis`, before which all axes have length 1."""

    def __init__(self, file: IO[bytes] | None, axis: int) -> None:
        self.file, self.axis = file, axis
        self.shapes: list[Shape] = []

    def add(self, array: Array) -> None:
        self.shapes.append(array.shape)
        self.dtype = array.dtype
        if self.file:
            self.file.write(np.ascontiguousarray(array).data)

    @property
    def shape(self) -> Shape | None:
        """That of the whole, or None if the passes' do not fit together. Scalars make a list."""
        first, axis = self.shapes[0], self.axis
        if len({shape[axis + 1 :] for shape in self.shapes}) > 1:
            return None
        if len(self.shapes) == 1:
            return first
        return (*first[:axis], sum(math.prod(shape[: axis + 1]) for shape in self.shapes), *first[axis + 1 :])

    def arrays(self, name: str) -> Iterator[tuple[str, Array]]:
        """The whole, or else each pass's array as NAME/NUMBER. They are views of the file."""
        assert self.file
        self.file.flush()
        values = np.memmap(self.file, self.dtype, "r") if self.file.tell() else np.empty(0, self.dtype)
        start = 0
        for number, shape in enumerate(self.shapes if (whole := self.shape) is None else [whole]):
            yield f"{name}/{number}" if whole is None else name, values[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)


def require_room_for(names: Sequence[str], output: str) -> None:
    suffix = Path(output).suffix.lower()
    if suffix == ".npy":
        require(len(names) == 1, f"{output}: it can hold only one of {some_names(names, 5)}; use .npz or --blob")
    for name in names if suffix in HDF5_SUFFIXES else ():
        clash = any(other.startswith(f"{name}/") for other in names)
        require(not clash, f"{output}: in HDF5, '{name}' cannot be both an array and the group of another; use .npz")


def spools(axes: Mapping[str, int], output: str | None, stack: ExitStack) -> dict[str, Spool]:
    """Their files lie beside the output, since the temporary folder may be small or in memory."""

    def new_file() -> IO[bytes] | None:
        return stack.enter_context(tempfile.TemporaryFile(dir=Path(output).resolve().parent)) if output else None

    return {name: Spool(new_file(), axis) for name, axis in axes.items()}


def write_arrays(output: str, blobs: Mapping[str, Spool], image_files: list[str]) -> None:
    arrays, suffix = [pair for name, spool in blobs.items() for pair in spool.arrays(name)], Path(output).suffix.lower()
    with replacing(output) as temporary:
        if suffix == ".npy":
            require(len(arrays) == 1, "the results differ in shape, and a .npy file holds one array; use .npz")
            with temporary.open("wb") as file:
                np.lib.format.write_array(file, arrays[0][1])
        elif suffix in HDF5_SUFFIXES:
            import h5py

            with h5py.File(temporary, "w") as datasets:
                datasets.update(arrays)
                if image_files and IMAGE_FILES not in blobs:
                    datasets[IMAGE_FILES] = list(map(os.fsencode, image_files))
        else:
            arrays += [(IMAGE_FILES, np.array(image_files))] if image_files and IMAGE_FILES not in blobs else []
            with zipfile.ZipFile(temporary, "w") as archive:
                for name, array in arrays:  # np.savez would take some names for its own arguments.
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array)
