"""The base of sources whose records are labelled images."""

import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from google.protobuf.message import Message

from caffe_core import Array, Shape, get_threads
from caffe_layers.data.source import Batch, Source
from caffe_layers.data.transformer import Transformer
from caffe_prototxt.upgrade import TRANSFORM_FIELDS


class Record(NamedTuple):
    image: Array | Callable[[], Array]  # a function where decoding is worth another thread
    label: int


class ImageSource(Source):
    """The tops are the transformed images and their labels. The first image of a batch decides its shape."""

    tops = (1, 2)

    def records(self) -> Iterator[Record]:
        """The records in reading order, without end."""
        raise NotImplementedError

    def open(self) -> list[Shape]:
        assert isinstance(self.source_param, Message)
        if ignored := [name for name in TRANSFORM_FIELDS if self.source_param.HasField(name)]:
            # Models were trained with these having no effect, so obeying them would change results.
            message = "%s: %s has no effect outside transform_param, as in Caffe"
            logging.getLogger("caffe").warning(message, self, ", ".join(ignored))
        records = self.records()
        first = next(records)
        self._records = itertools.chain([first], records)
        self._decoders = ThreadPoolExecutor(get_threads(), "caffe-decode")
        self.transformer = Transformer(self.spec.transform_param, self.training)
        return [self.batch_shape(_decoded(first)), (self.batch_size,)]

    def batch_shape(self, image: Array) -> Shape:
        return (self.batch_size, *self.transformer.output_shape(image.shape))

    def read(self, batch: Batch) -> None:
        records = list(itertools.islice(self._records, self.batch_size))
        images = list((self._decoders.map if callable(records[0].image) else map)(_decoded, records))
        self.transformer.apply(images, batch.array(0, self.batch_shape(images[0])), self._decoders)
        batch.array(1, (self.batch_size,))[...] = [record.label for record in records]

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
