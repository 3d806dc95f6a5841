"""Datums in bulk. A database's records nearly always differ only in their pixels and their labels."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from caffe_core import Shape
from caffe_layers.data.images.transformer import Images
from caffe_layers.data.readers.databases import Buffer
from caffe_prototxt.schema import Datum

_WORTH_A_VIEW = 1 << 14  # bytes; smaller images are joined, to be transformed all at once
_LONGEST_TAIL = 16  # bytes


class RawLayout:
    """How Caffe stores an image of bytes of one shape: the shape, the pixels, and then the label."""

    def __init__(self, shape: Shape) -> None:
        channels, height, width = self.shape = shape
        size = channels * height * width
        sample = Datum(channels=channels, height=height, width=width, data=bytes(size)).SerializeToString()
        self.head, self.end = sample[:-size], len(sample)

    def parse(self, values: Sequence[Buffer]) -> tuple[Images, Sequence[int]] | None:
        """The images and the labels, or None unless every record is laid out so."""
        start, end, lengths = len(self.head), self.end, set(map(len, values))
        if not end <= min(lengths) <= max(lengths) <= end + _LONGEST_TAIL:
            return None
        images: Images
        if len(lengths) == 1 and min(lengths) < _WORTH_A_VIEW:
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
    """None if what follows the pixels says more than their label."""
    try:
        rest = Datum.FromString(tail)
    except DecodeError:
        return None
    plain = not rest.encoded and all(field.name in ("label", "encoded") for field, _ in rest.ListFields())
    return rest.label if plain else None
