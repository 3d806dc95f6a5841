"""Caffe's binary files of arrays: .caffemodel weights and .binaryproto means."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from caffe_prototxt.arrays import StoredBlob, decode_blob
from caffe_prototxt.errors import CaffeError, StrPath, located
from caffe_prototxt.schema import RawBlob, StoredNet

M = TypeVar("M", bound=Message)


def read_weights(path: StrPath) -> Iterator[tuple[str, list[StoredBlob]]]:
    """The name and blobs of each layer that has any, from a caffemodel of any age."""
    with located(path):
        net = _read_message(path, StoredNet, "caffemodel")
        old_layers = [old.layer if old.HasField("layer") else old for old in net.layers]
        for layer in (*net.layer, *old_layers):
            if layer.blobs:
                with located(f"layer '{layer.name}'"):
                    yield layer.name, [decode_blob(blob) for blob in layer.blobs]


def read_blob(path: StrPath) -> StoredBlob:
    with located(path):
        return decode_blob(_read_message(path, RawBlob, "binaryproto"))


def _read_message(path: StrPath, kind: type[M], what: str) -> M:
    try:
        return kind.FromString(Path(path).read_bytes())
    except DecodeError:
        raise CaffeError(f"this is not a {what} file, or it is cut short") from None
