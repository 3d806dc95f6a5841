"""Converting a list of labelled images to a database's records."""

import io
import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffe_cli.data_tools.databases import LONGEST_KEY
from caffe_cli.images import FORMATS, save_image, to_pillow
from caffe_cli.workers import batched, prefetched, process_pool, thread_pool, with_progress
from caffe_core import Array, Shape
from caffe_layers.data.image_data import ImageData
from caffe_layers.data.images.decoding import decode_image, resize_image
from caffe_layers.data.images.image_files import without_metadata
from caffe_layers.data.source import listed_lines
from caffe_prototxt.errors import CaffeError, located, require, shape_text
from caffe_prototxt.schema import Datum, ImageDataParameter, LayerParameter
from caffe_prototxt.strings import as_bytes, as_text
from caffe_prototxt.syntax.text import read_text

WORTH_PROCESSES = 1000  # images; for fewer, starting them costs more than they save
_GROUP_VALUES, _LARGEST_GROUP = 1 << 20, 128  # A worker's task is at most this many values and images.


class Entry(NamedTuple):
    place: str  # in the list, for errors
    name: str
    path: str
    label: int


class Converted(NamedTuple):
    shape: Shape
    datum: bytes


def read_list(path: str, root: str) -> list[Entry]:
    """As in Caffe, `root` is put before each name, though here a folder needs no final slash."""
    root += os.sep if root and Path(root).is_dir() and not root.endswith(os.sep) else ""
    parser = ImageData(LayerParameter(image_data_param=ImageDataParameter(root_folder=as_text(os.fsencode(root)))))
    parser.source = Path(path)
    listed = (parser.entry(number, line) for number, line in listed_lines(read_text(path)))
    entries = [Entry(f"{path}:{line}: {file}", file.removeprefix(root), file, label) for line, file, label in listed]
    require(entries, f"{path}: it lists no images")
    return entries


@dataclass
class Conversion:
    """The fields are the options of `convert-imageset`, apart from `written`."""

    gray: bool
    resize_height: int
    resize_width: int
    check_size: bool
    encoded: bool
    encode_type: str  # a file extension, or "" for each file's own
    shuffle: bool
    seed: int
    skip_unreadable: bool
    written: int = 0

    def __post_init__(self) -> None:
        if self.encode_type:
            _image_format(self.encode_type)

    def records(self, entries: Sequence[Entry]) -> Iterator[tuple[bytes, bytes]]:
        if self.shuffle:
            entries = [entries[index] for index in np.random.default_rng(self.seed).permutation(len(entries))]
        first_shape = None
        for index, result in enumerate(with_progress(self._results(entries), "Image", len(entries))):
            if isinstance(result, CaffeError):
                require(self.skip_unreadable, f"{result}; --skip-unreadable leaves such images out")
                logging.getLogger("caffe").warning("%s; left out", result)
                continue
            first_shape = first_shape or result.shape
            if self.check_size and result.shape != first_shape:
                shapes = f"{shape_text(result.shape)}, but the first image is {shape_text(first_shape)}"
                raise CaffeError(f"{entries[index].place}: it is {shapes}")
            self.written += 1
            yield as_bytes(f"{index:08}_{entries[index].name}")[:LONGEST_KEY], result.datum
        require(self.written, "none of the images could be read")

    def _results(self, entries: Sequence[Entry]) -> Iterator[Converted | CaffeError]:
        (first,) = self._attempt(entries[:1])
        yield first
        size = _GROUP_VALUES // math.prod(first.shape) if isinstance(first, Converted) else 1
        pool = process_pool() if len(entries) >= WORTH_PROCESSES else thread_pool()
        for group in prefetched(pool, self._attempt, batched(entries[1:], min(max(size, 1), _LARGEST_GROUP))):
            yield from group

    def _attempt(self, entries: Sequence[Entry]) -> list[Converted | CaffeError]:
        results: list[Converted | CaffeError] = []
        for entry in entries:
            try:
                with located(entry.place):
                    results.append(self._convert(entry))
            except CaffeError as error:
                results.append(error)
        return results

    def _convert(self, entry: Entry) -> Converted:
        content = Path(entry.path).read_bytes()
        image = decode_image(content, not self.gray, entry.place)
        if self.resize_height:
            image = resize_image(image, self.resize_height, self.resize_width)
        if not (self.encoded or self.encode_type):
            channels, height, width = image.shape
            datum = Datum(channels=channels, height=height, width=width, data=image.tobytes(), encoded=False)
        else:
            datum = Datum(data=self._encoded(image, content, entry.name), encoded=True)
        require(abs(entry.label) < 2**31, f"its label, {entry.label}, does not fit 32 bits")
        datum.label = entry.label
        return Converted(image.shape, datum.SerializeToString())

    def _encoded(self, image: Array, content: bytes, name: str) -> bytes:
        """The image as a file. The original bytes are kept if its format, size and channels stay the same."""
        own = name.rpartition(".")[2]
        kind = _image_format(self.encode_type or own)
        unchanged = kind == FORMATS.get(own.lower()) and not self.resize_height
        if unchanged and (not self.gray or without_metadata(content).open().mode in ("1", "L")):
            return content
        save_image(to_pillow(image), file := io.BytesIO(), kind)
        return file.getvalue()


def _image_format(extension: str) -> str:
    kind = FORMATS.get(extension.lower().lstrip("."), "")
    require(kind, f"cannot encode an image as '{extension}'; give --encode-type as one of {', '.join(FORMATS)}")
    return kind
