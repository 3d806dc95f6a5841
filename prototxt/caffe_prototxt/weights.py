"""Caffe's files of arrays: weights, as a .caffemodel or in HDF5, and .binaryproto means."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from caffe_prototxt import hdf5_weights
from caffe_prototxt.arrays import StoredBlob, StoredWeights, blob_pieces, decode_blob
from caffe_prototxt.errors import StrPath, located, require
from caffe_prototxt.file_types import HEAD_BYTES, is_text, refuse_wrong_file_type
from caffe_prototxt.files import replacing, replacing_hdf5
from caffe_prototxt.schema import LayerParameter, NetParameter, V0LayerParameter, V1LayerParameter
from caffe_prototxt.strings import as_bytes, as_path, as_text
from caffe_prototxt.wire import MAX_MESSAGE_BYTES, fields, framed, mapped

Layers = Iterable[tuple[LayerParameter, Sequence[NDArray[Any]]]]

Diffs = Mapping[str, Sequence[NDArray[Any]]]  # by layer name
_LAYER_FIELDS = {NetParameter.LAYER_FIELD_NUMBER: LayerParameter, NetParameter.LAYERS_FIELD_NUMBER: V1LayerParameter}


def read_weights(path: StrPath) -> StoredWeights:
    """The blobs of each layer that has any, from a file of any age. They may be views of the file itself."""
    with located(path):
        content = mapped(path)
        if content[: len(hdf5_weights.SIGNATURE)] == hdf5_weights.SIGNATURE:
            return hdf5_weights.read(as_path(path), content)
        refuse_wrong_file_type(head := bytes(content[:HEAD_BYTES]))
        require(not is_text(head), "this is text, such as a net or a solver; weights are a .caffemodel or HDF5")
        require(Path(path).suffix != ".solverstate", "this is a solver's snapshot; give the .caffemodel beside it")
        weights: StoredWeights = {}
        for number, layer in fields(content):
            if number in _LAYER_FIELDS:
                _read_layer(layer, _LAYER_FIELDS[number], weights)
        return weights


def _read_layer(content: memoryview, kind: Any, weights: StoredWeights) -> None:
    """Only the name and the blobs are read, since forks give the other field numbers their own meanings."""
    name, blobs = "", []
    for number, value in fields(content):
        if number == kind.NAME_FIELD_NUMBER:
            name = as_text(bytes(value))
        elif number == kind.BLOBS_FIELD_NUMBER:
            blobs.append(value)
        elif kind is V1LayerParameter and number == kind.LAYER_FIELD_NUMBER:
            _read_layer(value, V0LayerParameter, weights)
    if blobs:
        with located(f"layer '{name}'"):
            require(name not in weights, "it is stored twice")
            weights[name] = list(map(decode_blob, blobs))


def lists_layer(path: StrPath, name: str) -> bool:
    """Whether a file of weights has a layer of this name, even one without blobs."""
    content = mapped(path)
    if content[: len(hdf5_weights.SIGNATURE)] == hdf5_weights.SIGNATURE:
        return hdf5_weights.lists_layer(as_path(path), name)
    listed = (layer for number, layer in fields(content) if number == NetParameter.LAYER_FIELD_NUMBER)
    return any((LayerParameter.NAME_FIELD_NUMBER, memoryview(as_bytes(name))) in fields(layer) for layer in listed)


def read_blob(path: StrPath) -> StoredBlob:
    with located(path):
        content = Path(as_path(path)).read_bytes()
        refuse_wrong_file_type(content[:HEAD_BYTES])
        return decode_blob(memoryview(content))


def write_caffemodel(path: StrPath, name: str, layers: Layers, diffs: Diffs | None = None) -> None:
    with located(path), replacing(path) as temporary, temporary.open("wb") as file:
        file.write(NetParameter(name=name).SerializeToString())
        for spec, arrays in layers:  # Protobuf parses concatenated messages as one.
            own_diffs = diffs[spec.name] if diffs and arrays else ()
            fits = file.tell() + sum(array.nbytes for array in (*arrays, *own_diffs)) + (1 << 20) < MAX_MESSAGE_BYTES
            require(fits, "a caffemodel holds 2 GiB at most; save these weights as HDF5")
            (bare := LayerParameter()).CopyFrom(spec)
            del bare.blobs[:]
            bare.ClearField("name")  # The name is written as raw bytes, which Caffe matches even if not UTF-8.
            pieces = [*framed(LayerParameter.NAME_FIELD_NUMBER, [as_bytes(spec.name)]), bare.SerializeToString()]
            for data, diff in itertools.zip_longest(arrays, own_diffs):
                pieces += framed(LayerParameter.BLOBS_FIELD_NUMBER, blob_pieces(data, diff))
            file.writelines(framed(NetParameter.LAYER_FIELD_NUMBER, pieces))


def write_hdf5(path: StrPath, layers: Layers, diffs: Diffs | None = None) -> None:
    with located(path), replacing_hdf5(path) as target:
        data = {spec.name: arrays for spec, arrays in layers if arrays}
        hdf5_weights.write(target, {"data": data, "diff": diffs} if diffs else {"data": data})
