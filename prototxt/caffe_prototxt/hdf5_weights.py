"""Weights in HDF5: a dataset /data/LAYER/INDEX for each blob."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffe_prototxt.arrays import StoredBlob, StoredWeights
from caffe_prototxt.errors import StrPath, require

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_TRUE_NAME = "layer_name"  # an attribute of the group of a layer whose name HDF5 would take for a path
_MOST_BLOBS = 1000


def read(path: StrPath) -> StoredWeights:
    """A blob is None where Caffe left it out because an earlier layer shares it."""
    import h5py

    weights: StoredWeights = {}

    def visit(place: str, item: Any) -> None:
        group, _, index = place.rpartition("/")
        if isinstance(item, h5py.Dataset) and index.isdecimal() and int(index) < _MOST_BLOBS:
            require(item.dtype.kind in "fiu", f"the dataset '{place}' does not hold numbers")
            blobs = weights.setdefault(item.parent.attrs.get(_TRUE_NAME, group), [])
            blobs += [None] * (int(index) + 1 - len(blobs))
            blobs[int(index)] = StoredBlob(np.asarray(item[()]), None, legacy=item.ndim == 4)

    with h5py.File(path, "r", locking=False) as file:
        require(isinstance(file.get("data"), h5py.Group), "this HDF5 file holds no weights: it has no group 'data'")
        file["data"].visititems(visit)
    return weights


def write(path: StrPath, layers: Mapping[str, Sequence[NDArray[Any]]]) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        root = file.create_group("data")
        for number, (name, arrays) in enumerate(layers.items()):
            plain = "/" not in name and name not in ("", ".")
            group = root.create_group(name if plain else f"{name.replace('/', '|')} #{number}")
            if not plain:
                group.attrs[_TRUE_NAME] = name
            for index, array in enumerate(arrays):
                group[str(index)] = array
