"""Parsing a batch of Datums at once, since records nearly always differ only in pixels and label."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from caffe_core import Shape
from caffe_layers.data.images.transformer import Images
from caffe_layers.data.readers.databases import Buffer
from caffe_prototxt.schema import Datum

_MIN_VIEW_BYTES = 1 << 14  # Smaller records are copied into one array, to be transformed all at once.
_MAX_TAIL_BYTES = 16  # after the pixels, where the label is


class RawLayout:
    """How Caffe stores an image of bytes of one shape: the shape, the pixels, and then the label."""

    def __init__(self, shape: Shape) -> None:
        channels, height, width = self.shape = shape
        size = channels * height * width
        sample = Datum(channels=channels, height=height, width=width, data=bytes(size)).SerializeToString()
        self.head, self.end = sample[:-size], len(sample)

    def parse(self, values: Sequence[Buffer]) -> tuple[Images, Sequence[int]] | None:
        """The images and the labels, or None unless every record has this layout."""
        start, end, lengths = len(self.head), self.end, set(map(len, values))
        if not end <= min(lengths) <= max(lengths) <= end + _MAX_TAIL_BYTES:
            return None
        images: Images
        if len(lengths) == 1 and min(lengths) < _MIN_VIEW_BYTES:
            layout = [("head", f"V{start}"), ("pixels", np.uint8, self.shape), ("tail", f"V{min(lengths) - end}")]
            records = np.frombuffer(b"".join(values), layout)
            heads, images, tails = records["head"].tobytes(), records["pixels"], records["tail"].tolist()
        else:
            heads, tails = b"".join([value[:start] for value in values]), [bytes(value[end:]) for value in values]
            images = [np.ndarray(self.shape, np.uint8, value, start) for value in values]
        labels: list[Any] = list(map(_label, tails))
        return None if None in labels or heads != self.head * len(values) else (images, labels)


@functools.lru_cache(1 << 15)
def _label(tail: bytes) -> int | None:
    """The label in the bytes after the pixels, or None if those bytes hold other fields too."""
    try:
        datum = Datum.FromString(tail)
    except DecodeError:
        return None
    plain = not datum.encoded and all(field.name in ("label", "encoded") for field, _ in datum.ListFields())
    return datum.label if plain else None
