"""Between NumPy arrays and BlobProto, whole buffers at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import BlobProto, RawBlob


class StoredBlob(NamedTuple):
    """A blob as a file holds it. The arrays are read-only."""

    data: NDArray[Any]
    diff: NDArray[Any] | None
    legacy: bool  # It has the old four axes, padded with ones on the left.

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.legacy:
            return self.data.shape == (1,) * (4 - len(shape)) + shape
        return self.data.shape == shape or (shape == () and self.data.shape == (1,))


def decode_blob(blob: BlobProto | RawBlob) -> StoredBlob:
    raw = blob if isinstance(blob, RawBlob) else RawBlob.FromString(blob.SerializeToString())
    legacy = any(raw.HasField(name) for name in ("num", "channels", "height", "width"))
    shape = (raw.num, raw.channels, raw.height, raw.width) if legacy else tuple(raw.shape.dim)

    def values(floats: bytes, doubles: bytes) -> NDArray[Any]:
        packed, dtype = (doubles, np.dtype("<f8")) if doubles else (floats, np.dtype("<f4"))
        require(
            min(shape, default=0) >= 0 and len(packed) == math.prod(shape) * dtype.itemsize,
            f"a stored blob of shape {shape_text(shape)} holds {len(packed) // dtype.itemsize} values",
        )
        return np.frombuffer(packed, dtype).reshape(shape)

    data = values(b"".join(raw.data), b"".join(raw.double_data))
    diff = values(b"".join(raw.diff), b"".join(raw.double_diff)) if raw.diff or raw.double_diff else None
    return StoredBlob(data, diff, legacy)


def encode_blob(data: NDArray[Any], diff: NDArray[Any] | None = None) -> BlobProto:
    raw = RawBlob()
    raw.shape.SetInParent()
    raw.shape.dim.extend(data.shape)
    doubles = data.dtype == np.float64
    fields = (raw.double_data, raw.double_diff) if doubles else (raw.data, raw.diff)
    for field, array in zip(fields, (data, diff), strict=True):
        if array is not None:
            field.append(np.asarray(array, "<f8" if doubles else "<f4").tobytes())
    return BlobProto.FromString(raw.SerializeToString())
