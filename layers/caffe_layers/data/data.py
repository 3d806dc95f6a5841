import functools
import math
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import DecodeError

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.data import samples
from caffe_layers.data.image_source import ImageSource, Record
from caffe_layers.data.images.decoding import decode_image
from caffe_layers.data.images.transformer import Images
from caffe_layers.data.readers.databases import Buffer, Cursor, leveldb_records
from caffe_layers.data.readers.datums import RawLayout
from caffe_layers.data.readers.lmdb_reader import LmdbReader
from caffe_prototxt.errors import CaffeError, located, shape_text
from caffe_prototxt.schema import DataParameter, Datum

_CASE = """data_param { source: 'FOLDER/lmdb' backend: LMDB batch_size: 5 }
    transform_param { crop_size: 6 mirror: true mean_value: 128 scale: 0.01 }"""


@register
class Data(ImageSource):
    """Images and labels from a database of Datums, in key order."""

    cases = (Case(_CASE, [], tops=2, files=samples.write_lmdb),)

    @property
    def source_param(self) -> DataParameter:
        return self.spec.data_param

    def open(self) -> list[Shape]:
        folder = self.source.absolute()  # The working directory may change while the layer reads.
        self.lmdb = LmdbReader(folder) if self.source_param.backend == DataParameter.LMDB else None
        self.cursor = Cursor(self.lmdb.records if self.lmdb else functools.partial(leveldb_records, folder))
        self.layout: RawLayout | None = None
        return super().open()

    def images(self, start: int, count: int) -> tuple[Images, Sequence[int]]:
        if self.lmdb:
            self.lmdb.require_intact()
        stored = self.cursor.take(start, count)
        if self.layout and (parsed := self.layout.parse([value for _, value in stored])):
            return parsed
        records = [self.record(key, value) for key, value in stored]
        if not self.layout and not callable(image := records[0].image):
            self.layout = RawLayout(image.shape)
        return self.decoded(records)

    def record(self, key: Buffer, value: Buffer) -> Record:
        try:
            datum = Datum.FromString(value)  # type: ignore[arg-type]
        except DecodeError:
            raise CaffeError(f"{self.location(key)}: this is not a Datum") from None
        shape = (datum.channels, datum.height, datum.width)
        if datum.encoded:
            return Record(functools.partial(self.decode, key, datum.data), datum.label)
        content = datum.data
        pixels = np.frombuffer(content, np.uint8) if content else np.array(datum.float_data, np.float32)
        if min(shape) <= 0 or pixels.size != math.prod(shape):
            raise CaffeError(f"{self.location(key)}: its shape is {shape_text(shape)}, but it has {pixels.size} values")
        return Record(pixels.reshape(shape), datum.label)

    def decode(self, key: Buffer, content: bytes) -> Array:
        transform = self.spec.transform_param
        color = transform.force_color if transform.force_color or transform.force_gray else None
        with located(location := self.location(key)):
            return decode_image(content, color, location)

    def location(self, key: Buffer) -> str:
        return f"{self.source}: record '{bytes(key).decode(errors='replace')}'"
