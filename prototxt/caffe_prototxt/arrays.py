"""Converting between NumPy arrays and BlobProto, whole buffers at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffe_prototxt.errors import bytes_text, require, shape_text
from caffe_prototxt.schema import BlobProto, BlobShape, Type
from caffe_prototxt.wire import MAX_MESSAGE_BYTES, Pieces, fields, framed, varint

_LEGACY_AXES = ("num", "channels", "height", "width")
_MAX_AXES = 32
_MAX_HEADER_BYTES = 1024
_RAW_TYPES = {bytes([Type.DOUBLE]): "<f8", bytes([Type.FLOAT]): "<f4", bytes([Type.FLOAT16]): "<f2"}


class StoredBlob(NamedTuple):
    """A blob as a file holds it. The arrays are read-only."""

    data: NDArray[Any]
    diff: NDArray[Any] | None
    legacy: bool  # It has the old four axes, padded with ones on the left.
    raw: bool = False  # It was stored as bytes with their type, as by NVCaffe 0.16 and later.

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.legacy:
            return self.data.shape == (1,) * (4 - len(shape)) + shape
        return self.data.shape == shape or (shape == () and self.data.shape == (1,))


StoredWeights = dict[str, list[StoredBlob | None]]  # by layer name


def decode_blob(blob: BlobProto | memoryview) -> StoredBlob:
    """From a message or its bytes. A blob whose numbers are packed in one piece, as Caffe's are, is not copied."""
    pieces: dict[str, list[memoryview]] = defaultdict(list)
    for number, content in fields(memoryview(blob.SerializeToString()) if isinstance(blob, BlobProto) else blob):
        if field := BlobProto.DESCRIPTOR.fields_by_number.get(number):
            pieces[field.name].append(content)
    legacy = not pieces.keys().isdisjoint(_LEGACY_AXES)
    if legacy:
        shape = tuple(varint(pieces[axis][-1])[0] if pieces[axis] else 0 for axis in _LEGACY_AXES)
    else:
        shape = tuple(dim for piece in pieces["shape"] for _, packed in fields(piece) for dim in _varints(packed))

    def values(part: str) -> NDArray[Any]:
        chosen, dtype = (doubles, "<f8") if (doubles := pieces[f"double_{part}"]) else (pieces[part], "<f4")
        if not chosen and pieces[f"raw_{part}"]:
            chosen, dtype = pieces[f"raw_{part}"][-1:], _raw_type(pieces[f"raw_{part}_type"])
        packed = chosen[0] if len(chosen) == 1 else b"".join(chosen)
        count = len(packed) / np.dtype(dtype).itemsize
        fits = len(shape) <= _MAX_AXES and math.prod(filter(None, shape)) < 2**31 and count == math.prod(shape)
        require(fits, f"a stored blob of shape {shape_text(shape)[:100]} holds {count:.0f} values")
        return np.frombuffer(packed, dtype).reshape(shape)

    has_diff = pieces["diff"] or pieces["double_diff"] or pieces["raw_diff"]
    return StoredBlob(values("data"), values("diff") if has_diff else None, legacy, raw=bool(pieces["raw_data"]))


def _raw_type(stored: list[memoryview]) -> str:
    """The dtype of NVCaffe's raw bytes. Another fork stores a message under this field number, which is refused."""
    code = bytes(stored[-1]) if stored else b""
    require(code in _RAW_TYPES, "a blob's bytes are not stored as doubles, floats or NVCaffe's half floats")
    return _RAW_TYPES[code]


def encode_blob(data: NDArray[Any], diff: NDArray[Any] | None = None) -> BlobProto:
    return BlobProto.FromString(b"".join(blob_pieces(data, diff)))


def blob_pieces(data: NDArray[Any], diff: NDArray[Any] | None = None) -> Pieces:
    """A serialized BlobProto, in pieces, which view the arrays without copying them."""
    prefix, dtype = ("double_", "<f8") if data.dtype == np.float64 else ("", "<f4")
    size = data.size * np.dtype(dtype).itemsize * (1 if diff is None else 2)
    require(size + _MAX_HEADER_BYTES < MAX_MESSAGE_BYTES, f"a BlobProto holds 2 GiB at most, not {bytes_text(size)}")
    pieces: Pieces = [BlobProto(shape=BlobShape(dim=data.shape)).SerializeToString()]
    for part, array in {"data": data, "diff": diff}.items():
        if array is not None:
            packed = np.asarray(array, dtype).ravel().view(np.uint8).data
            pieces += framed(BlobProto.DESCRIPTOR.fields_by_name[prefix + part].number, [packed])
    return pieces


def _varints(packed: memoryview) -> Iterator[int]:
    position = 0
    while position < len(packed):
        value, position = varint(packed, position)
        yield value
