"""The mean of a database's images."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from caffe.io import array_to_blobproto, datum_to_array
from caffe_cli.reports.output import write_file
from caffe_cli.workers import batched, prefetched, thread_pool
from caffe_core import Array, Shape
from caffe_core.progress import report_progress
from caffe_layers.data.readers.databases import Buffer, leveldb_records
from caffe_layers.data.readers.datums import RawLayout
from caffe_layers.data.readers.lmdb_reader import LmdbReader
from caffe_prototxt.errors import CaffeError, located, require, shape_text
from caffe_prototxt.schema import Datum

Record = tuple[Buffer, Buffer]

_GROUP_VALUES = 1 << 22  # that a thread sums at a time
_LARGEST_GROUP = 256  # The sum of this many bytes still fits in 16 bits.


def mean_image(folder: Path, backend: str | None) -> tuple[Array, int]:
    """The mean, of (channels, height, width), and the number of images."""
    is_lmdb = backend == "lmdb" if backend else not (folder / "CURRENT").exists()
    lmdb = LmdbReader(folder) if is_lmdb else None
    endless = lmdb.records() if lmdb else leveldb_records(folder)  # It starts again after the last record.
    first = next(endless)
    first_key = bytes(first[0])
    records = itertools.chain([first], itertools.takewhile(lambda record: record[0] != first_key, endless))
    with located(folder):
        shape = _image(first, None).shape
        size = min(max(_GROUP_VALUES // math.prod(shape), 1), _LARGEST_GROUP)
        total, count = np.zeros(shape), 0
        add_up = functools.partial(_sum, RawLayout(shape))
        for partial, images in prefetched(thread_pool(), add_up, batched(records, size)):
            total += partial
            count += images
            report_progress(f"Image {count:,}")
    if lmdb:
        lmdb.require_intact()
    return total / count, count


def _sum(layout: RawLayout, group: Sequence[Record]) -> tuple[Array, int]:
    if parsed := layout.parse([value for _, value in group]):
        return np.sum(parsed[0], axis=0, dtype=np.uint16), len(group)
    return np.sum([_image(record, layout.shape) for record in group], axis=0, dtype=float), len(group)


def write_mean(path: str, mean: Array) -> None:
    """The shape goes in the legacy fields num, channels, height and width, where Caffe puts it and scripts look."""
    blob = array_to_blobproto(mean)
    blob.ClearField("shape")
    blob.num, (blob.channels, blob.height, blob.width) = 1, mean.shape
    write_file(path, blob.SerializeToString())


def _image(record: Record, shape: Shape | None) -> Array:
    key, value = record
    try:
        image = datum_to_array(Datum.FromString(value))  # type: ignore[arg-type]
        require(image.size, "it holds no image")
        if shape and image.shape != shape:
            raise CaffeError(f"it is {shape_text(image.shape)}, but the first image is {shape_text(shape)}")
    except (DecodeError, ValueError, CaffeError) as error:
        cause = error if isinstance(error, CaffeError) else "this is not a whole Datum"
        raise CaffeError(f"record '{bytes(key).decode(errors='replace')}': {cause}") from None
    return image
