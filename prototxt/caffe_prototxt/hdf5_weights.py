"""Weights in HDF5: a dataset /data/LAYER/INDEX for each blob."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from caffe_prototxt.arrays import StoredBlob, StoredWeights
from caffe_prototxt.errors import CaffeError, StrPath, require, shape_text

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_TRUE_NAME = "layer_name"  # an attribute of the group of a layer whose name HDF5 would take for a path
_MOST_BLOBS = 1000
_MOST_COMPRESSION = 1100  # Deflate reaches 1032.


def read(path: StrPath) -> StoredWeights:
    """A blob is None where Caffe left it out because an earlier layer shares it."""
    import h5py

    weights: StoredWeights = {}

    def visit(place: str, item: Any) -> None:
        group, _, index = place.rpartition("/")
        if isinstance(item, h5py.Dataset) and index.isdecimal() and int(index) < _MOST_BLOBS:
            name = item.parent.attrs.get(_TRUE_NAME, group)
            blobs = weights.setdefault(name.decode() if isinstance(name, bytes) else str(name), [])
            blobs += [None] * (int(index) + 1 - len(blobs))
            blobs[int(index)] = StoredBlob(_numbers(item, place), None, legacy=item.ndim == 4)

    try:
        with h5py.File(path, "r") as file:
            require(isinstance(file.get("data"), h5py.Group), "this HDF5 file holds no weights: it has no group 'data'")
            file["data"].visititems(visit)
    except (CaffeError, BlockingIOError):  # The second is a writer's lock.
        raise
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:  # as h5py raises them
        raise CaffeError(f"this HDF5 file is cut short or damaged: {error}") from error
    return weights


def _numbers(dataset: Any, place: str) -> NDArray[Any]:
    """A few bytes can declare a dataset of any size, or one that stands for other files."""
    require(dataset.dtype.kind in "fiu" and dataset.shape is not None, f"the dataset '{place}' does not hold numbers")
    require(not dataset.external and not dataset.is_virtual, f"the dataset '{place}' is stored in other files")
    stored = dataset.nbytes <= dataset.id.get_storage_size() * _MOST_COMPRESSION
    require(stored, f"the dataset '{place}' is {shape_text(dataset.shape)}, but its values are not in the file")
    return np.asarray(dataset[()])


def write(target: BinaryIO, parts: Mapping[str, Mapping[str, Sequence[NDArray[Any]]]]) -> None:
    """`parts` holds "data" and perhaps "diff", each by layer name."""
    import h5py

    with h5py.File(target, "w") as file:
        for part, layers in parts.items():
            _write_layers(file.create_group(part), layers)


def _write_layers(root: Any, layers: Mapping[str, Sequence[NDArray[Any]]]) -> None:
    for number, (name, arrays) in enumerate(layers.items()):
        plain = "/" not in name and name not in ("", ".")
        group = root.create_group(name if plain else f"{name.replace('/', '|')} #{number}")
        if not plain:
            # Of fixed length, since damage to a string of variable length crashes or hangs the HDF5 library.
            group.attrs[_TRUE_NAME] = np.array(name.encode())
        for index, array in enumerate(arrays):
            group[str(index)] = array
