"""Giving a net's parameters their values: from a file, from the definition, or from their fillers."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from caffe_core import Blob, fill
from caffe_layers import Layer
from caffe_prototxt.arrays import StoredBlob, decode_blob
from caffe_prototxt.errors import StrPath, located, require
from caffe_prototxt.weights import read_weights


def initialize(layers: Sequence[Layer], path: StrPath | None) -> None:
    """Fillers run only for what neither the file nor the definition provides."""
    done = {blob.memory["data"] for blob in (load_weights(layers, path) if path else ())}
    for layer in layers:
        with located(str(layer)):
            given = list(map(decode_blob, layer.spec.blobs))
            if given:
                _require_fit(layer, given)
            for index, blob in enumerate(layer.blobs):
                if blob.memory["data"] not in done:
                    done.add(blob.memory["data"])
                    blob.load(given[index]) if given else fill(blob, layer.fillers[index])


def load_weights(layers: Sequence[Layer], path: StrPath) -> list[Blob]:
    """Load by layer name, all or nothing. Returns the blobs that were loaded."""
    stored = dict(read_weights(path))
    with located(path):
        owners = parameter_owners(layers)
        matched = [layer for layer in owners if layer.name in stored]
        require(
            matched or not owners,
            f"it has weights for no layer of this net; it names {_some(stored) or 'none'}",
        )
        for layer in matched:
            with located(str(layer)):
                _require_fit(layer, stored[layer.name])
    loaded = [blob for layer in matched for blob in layer.blobs]
    if missing := [layer.name for layer in owners if layer.name not in stored and not set(layer.blobs) <= set(loaded)]:
        logging.getLogger("caffe").warning("%s has no weights for %s", path, _some(missing, most=len(missing)))
    for layer in matched:
        for blob, values in zip(layer.blobs, stored.pop(layer.name), strict=True):
            blob.load(values._replace(diff=None))
    return loaded


def parameter_owners(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with parameters. Files know them by name alone, so no two may have the same."""
    owners = [layer for layer in layers if layer.blobs]
    repeated = [name for name, count in Counter(layer.name for layer in owners).items() if count > 1]
    require(not repeated, f"weights go by layer name, and the net has several layers named {_some(repeated)}")
    return owners


def _require_fit(layer: Layer, stored: Sequence[StoredBlob]) -> None:
    require(len(stored) == len(layer.blobs), f"it has {len(layer.blobs)} parameters, but {len(stored)} are stored")
    for blob, values in zip(layer.blobs, stored, strict=True):
        blob.require_fit(values)


def _some(names: Iterable[str], most: int = 5) -> str:
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:most]) + (", ..." if len(quoted) > most else "")
