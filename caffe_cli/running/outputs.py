"""--output: spooling each batch's blobs to disk, and joining them into one .npy, .npz or HDF5 file."""

import io
import math
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from caffe_cli.inputs.arrays import HDF5_SUFFIXES
from caffe_cli.inputs.blob_file import POSITION
from caffe_core import Array, Shape
from caffe_prototxt.errors import located, require, some_names
from caffe_prototxt.files import replacing, replacing_hdf5
from caffe_prototxt.hdf5_files import Transaction
from caffe_prototxt.interrupts import uninterrupted

IMAGE_FILES = "image_files"  # the array that says which image each row is of
_OTHER_FILES = 128  # open ones, besides the spools
_PIECE_BYTES = 1 << 24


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
        """The shape of the joined array, or None if the batches' shapes do not fit together. Scalars make a list."""
        first, axis = self.shapes[0], self.axis
        if len({shape[axis + 1 :] for shape in self.shapes}) > 1:
            return None
        if len(self.shapes) == 1:
            return first
        return (*first[:axis], sum(math.prod(shape[: axis + 1]) for shape in self.shapes), *first[axis + 1 :])

    def arrays(self, name: str) -> Iterator[tuple[str, Array]]:
        """The joined array, or else each batch's array as NAME/NUMBER. They are memory-mapped from the file."""
        assert self.file
        self.file.flush()
        values = np.memmap(self.file, self.dtype, "r") if self.file.tell() else np.empty(0, self.dtype)
        start = 0
        for number, shape in enumerate(self.shapes if (whole := self.shape) is None else [whole]):
            yield f"{name}/{number}" if whole is None else name, values[start : start + math.prod(shape)].reshape(shape)
            start += math.prod(shape)


def require_storable(names: Sequence[str], output: str) -> None:
    suffix = Path(output).suffix.lower()
    if suffix == ".npy":
        require(len(names) == 1, f"{output}: it can hold only one of {some_names(names, 5)}; use .npz or --blob")
    for name in names if suffix in HDF5_SUFFIXES else ():
        clash = any(other.startswith(f"{name}/") for other in names)
        require(not clash, f"{output}: in HDF5, '{name}' cannot be both an array and the group of another; use .npz")


@contextmanager
def spools(axes: Mapping[str, int], output: str | None) -> Iterator[dict[str, Spool]]:
    """Their files lie beside the output, since the temporary folder may be small or in memory."""
    files: dict[str, IO[bytes]] = {}
    try:
        if output:
            with located(output):
                _allow_open_files(2 * len(axes))  # A memory map holds its file open once more.
                for name in axes:
                    files[name] = tempfile.TemporaryFile(dir=Path(output).resolve().parent)  # noqa: SIM115
        yield {name: Spool(files.get(name), axis) for name, axis in axes.items()}
    finally:
        for file in files.values():
            with suppress(OSError):  # Closing repeats a write that failed.
                file.close()


def _allow_open_files(count: int) -> None:
    """The usual soft limit of 256 or 1024 is too low for all the blobs of a deep net."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count + _OTHER_FILES if hard == resource.RLIM_INFINITY else min(count + _OTHER_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def write_arrays(output: str, blobs: Mapping[str, Spool], image_files: list[str]) -> None:
    arrays = dict(pair for name, spool in blobs.items() for pair in spool.arrays(name))
    suffix = Path(output).suffix.lower()
    if suffix == ".npy":
        require(len(arrays) == 1, "the results differ in shape, and a .npy file holds one array; use .npz")
        with replacing(output) as temporary, temporary.open("wb") as file:
            file.writelines(_as_npy(*arrays.values()))
        return
    if image_files and IMAGE_FILES not in blobs:
        arrays[IMAGE_FILES] = list(map(os.fsencode, image_files)) if suffix in HDF5_SUFFIXES else np.array(image_files)
    if suffix in HDF5_SUFFIXES:
        with replacing_hdf5(output) as target:
            _write_hdf5(target, arrays)
    else:
        with replacing(output) as temporary, uninterrupted() as heed_interrupts:
            _write_npz(temporary, arrays, heed_interrupts)


def _write_hdf5(target: Transaction, arrays: Mapping[str, Array]) -> None:
    import h5py

    with h5py.File(target, "w", track_order=True) as file:
        for position, (name, array) in enumerate(arrays.items()):
            if not target.failure:  # The library would go on to read back what was never written.
                file.create_dataset(name, data=array).attrs[POSITION] = position


def _write_npz(path: Path, arrays: Mapping[str, Array], heed_interrupts: Callable[[], None]) -> None:
    """np.savez takes some names for its own arguments, and Ctrl-C within zipfile leaves an archive it cannot close."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                for piece in _as_npy(array):
                    heed_interrupts()
                    member.write(piece)


def _as_npy(array: Array) -> Iterator[memoryview]:
    """The bytes of a .npy file. np.save does not notice if the last of them fail to reach the disk."""
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), np.lib.format.header_data_from_array_1_0(array))
    yield header.getbuffer()
    content = array.reshape(-1).view(np.uint8)
    for start in range(0, len(content), _PIECE_BYTES):
        yield content[start : start + _PIECE_BYTES].data
