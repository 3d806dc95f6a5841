"""Weights in HDF5: a dataset /data/LAYER/INDEX for each blob."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffe_prototxt.arrays import StoredBlob, StoredWeights
from caffe_prototxt.errors import CaffeError, StrPath, require, shape_text
from caffe_prototxt.hdf5_files import Transaction, write_datasets
from caffe_prototxt.interrupts import uninterrupted

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_NAME_ATTRIBUTE = "layer_name"  # an attribute of the group of a layer whose name HDF5 would take for a path
_MAX_BLOBS = 1000
_MAX_COMPRESSION_RATIO = 1100  # Deflate reaches 1032.


@uninterrupted()
def read(path: StrPath, content: memoryview) -> StoredWeights:
    """`content` is the mapped file. A blob is None where Caffe left it out because an earlier layer shares it."""
    import h5py

    weights: StoredWeights = {}

    def visit(key: str, item: Any) -> None:
        group, _, index = key.rpartition("/")
        if isinstance(item, h5py.Dataset) and index.isdecimal() and int(index) < _MAX_BLOBS:
            name = item.parent.attrs.get(_NAME_ATTRIBUTE, group)
            blobs = weights.setdefault(name.decode() if isinstance(name, bytes) else str(name), [])
            blobs += [None] * (int(index) + 1 - len(blobs))
            _require_numbers(item, key)
            # A file that this program is writing may not be whole on the disk yet.
            values = _view(item, content) if file.mode == "r" else None
            blobs[int(index)] = StoredBlob(np.asarray(item[()]) if values is None else values, None, item.ndim == 4)

    try:
        with h5py.File(path, "r") as file:
            require(isinstance(file.get("data"), h5py.Group), "this HDF5 file holds no weights: it has no group 'data'")
            file["data"].visititems(visit)
    except (CaffeError, BlockingIOError):  # BlockingIOError means that a writer has locked the file.
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:  # as h5py raises them
        raise CaffeError(f"this HDF5 file is cut short or damaged: {error}") from error
    return weights


@uninterrupted()
def lists_layer(path: StrPath, name: str) -> bool:
    """Caffe writes a group for each layer, with or without blobs. Use this on a file that `read` has accepted."""
    import h5py

    with h5py.File(path, "r") as file:
        return isinstance(file.get(f"data/{name}"), h5py.Group)


def _require_numbers(dataset: Any, key: str) -> None:
    """Refuse a dataset whose numbers are not in the file: a few bytes can declare any size, or link to other files."""
    require(dataset.dtype.kind in "fiu" and dataset.shape is not None, f"the dataset '{key}' does not hold numbers")
    require(not dataset.external and not dataset.is_virtual, f"the dataset '{key}' is stored in other files")
    stored = dataset.nbytes <= dataset.id.get_storage_size() * _MAX_COMPRESSION_RATIO
    require(stored, f"the dataset '{key}' is {shape_text(dataset.shape)}, but its values are not in the file")


def _view(dataset: Any, content: memoryview) -> NDArray[Any] | None:
    """A view of the mapped file, if the dataset is contiguous float32, as Caffe's are."""
    import h5py

    offset, plain = dataset.id.get_offset(), dataset.id.get_type() == h5py.h5t.IEEE_F32LE
    return np.ndarray(dataset.shape, "<f4", content, offset) if plain and offset else None


def write(target: Transaction, parts: Mapping[str, Mapping[str, Sequence[NDArray[Any]]]]) -> None:
    """`parts` holds "data" and perhaps "diff", each by layer name."""
    datasets: dict[str, NDArray[Any]] = {}
    groups: dict[str, dict[str, Any]] = {part: {} for part in parts}
    for part, layers in parts.items():
        for number, (name, arrays) in enumerate(layers.items()):
            plain = "/" not in name and name not in ("", ".")
            group = f"{part}/{name}" if plain else f"{part}/{name.replace('/', '|')} #{number}"
            # The name has a fixed length, since a damaged variable-length string crashes or hangs the HDF5 library.
            groups[group] = {} if plain else {_NAME_ATTRIBUTE: np.array(name.encode())}
            datasets |= {f"{group}/{index}": array for index, array in enumerate(arrays)}
    write_datasets(target, datasets, groups)
