"""The base of sources whose records are labelled images."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from google.protobuf.message import Message

from caffe_core import Array, Blob, Shape, get_threads
from caffe_core.threads import ThreadPool
from caffe_layers.data.images.transformer import Images, Transformer
from caffe_layers.data.source import Batch, Source
from caffe_prototxt.syntax.upgrade import TRANSFORM_FIELDS


class Record(NamedTuple):
    image: Array | Callable[[], Array]  # a function that decodes it, if it is to be decoded on another thread
    label: int


class ImageSource(Source):
    """The tops are the transformed images and their labels. The first image of a batch decides its shape."""

    tops = (1, 2)

    def images(self, start: int, count: int) -> tuple[Images, Sequence[int]]:
        """The images and labels of `count` records, from number `start` on."""
        raise NotImplementedError

    def open(self) -> list[Shape]:
        assert isinstance(self.source_param, Message)
        if ignored := [name for name in TRANSFORM_FIELDS if self.source_param.HasField(name)]:
            # Caffe ignores these fields here. Models were trained that way, so applying them would change results.
            message = "%s: %s has no effect outside transform_param, as in Caffe"
            logging.getLogger("caffe").warning(message, self, ", ".join(ignored))
        self._decoders = ThreadPool(get_threads(), "decode")
        self._transformers = ThreadPool(get_threads(), "transform")  # separate, so the net never queues behind decoding
        (first,), _ = self.images(0, 1)
        self.transformer = Transformer(self.spec.transform_param, self.training)
        return [self.batch_shape(first), (self.batch_size,)]

    def batch_shape(self, image: Array) -> Shape:
        return (self.batch_size, *self.transformer.output_shape(image.shape))

    def read(self, batch: Batch, start: int) -> None:
        images, labels = self.images(start, self.batch_size)
        dtype = np.uint8 if self.transformer.crops_as_bytes(images) else self.dtype
        pixels = batch.array(0, self.batch_shape(images[0]), dtype)
        self.transformer.crop_and_mirror(images, pixels, self.seed, start, self._decoders)
        batch.array(1, (self.batch_size,))[...] = labels

    def copy_to_tops(self, batch: Batch, top: Sequence[Blob]) -> None:
        pixels, labels = map(self.data, batch.blobs)
        self.transformer.normalize(pixels, top[0].overwritten_view("data", self.device), self._transformers)
        if len(top) > 1:
            self.set_data(top[1], labels)

    def decoded(self, records: Sequence[Record]) -> tuple[Images, Sequence[int]]:
        images = (self._decoders.map if callable(records[0].image) else map)(_decoded, records)
        return list(images), [record.label for record in records]

    def likely_shapes(self) -> list[Shape | None]:
        channels, height, width = self.likely_image()
        crop, batch = self.spec.transform_param.crop_size, self.source_param.batch_size
        images = (batch, channels, crop or height, crop or width)
        shapes: list[Shape | None] = [images if all(images) else None, (batch,)]
        return shapes[: len(self.spec.top)]

    def likely_image(self) -> tuple[int, int, int]:
        """Channels, height and width before the crop, with 0 where the definition does not tell."""
        transform = self.spec.transform_param
        means = len(transform.mean_value)
        return (1 if transform.force_gray else means if means > 1 else 3), 0, 0


def _decoded(record: Record) -> Array:
    return record.image() if callable(record.image) else record.image
