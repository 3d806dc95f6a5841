"""Between arrays and Caffe's messages. As in pycaffe, floats are stored as float32 and come back as float64."""

from collections.abc import Iterable

import numpy as np

from caffe_core import Array
from caffe_layers.data.images.decoding import decode_image
from caffe_prototxt.arrays import decode_blob, encode_blob
from caffe_prototxt.errors import CaffeError, shape_text
from caffe_prototxt.schema import BlobProto, BlobProtoVector, Datum


def blobproto_to_array(blob: BlobProto, return_diff: bool = False) -> Array:
    try:
        stored = decode_blob(blob)
    except CaffeError as error:
        raise ValueError(str(error)) from None
    values = stored.diff if return_diff else stored.data
    if values is None:
        raise ValueError("the blob has no diff")
    return values.astype(float)


def array_to_blobproto(arr: Array, diff: Array | None = None) -> BlobProto:
    return encode_blob(np.asarray(arr, np.float32), diff)


def arraylist_to_blobprotovector_str(arraylist: Iterable[Array]) -> bytes:
    return BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString()


def blobprotovector_str_to_arraylist(content: bytes) -> list[Array]:
    return [blobproto_to_array(blob) for blob in BlobProtoVector.FromString(content).blobs]


def array_to_datum(arr: Array, label: int | None = None) -> Datum:
    """From (channels, height, width). Bytes stay bytes, and all else becomes floats."""
    if arr.ndim != 3:
        raise ValueError(f"a Datum holds channels x height x width, and the array is {shape_text(arr.shape)}")
    datum = Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2], label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.astype(float).ravel().tolist())
    return datum


def datum_to_array(datum: Datum) -> Array:
    """(channels, height, width). An encoded image is decoded, to BGR."""
    if datum.encoded:
        return decode_image(datum.data, color=None)
    content = datum.data
    values = np.frombuffer(content, np.uint8).copy() if content else np.array(datum.float_data, float)
    return values.reshape(datum.channels, datum.height, datum.width)
