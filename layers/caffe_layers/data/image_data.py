import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import Case, register
from caffe_layers.data import samples
from caffe_layers.data.image_source import ImageSource, Record
from caffe_layers.data.images.decoding import decode_image, resize_image
from caffe_layers.data.images.transformer import Images
from caffe_layers.data.readers.lists import listed_path
from caffe_layers.data.source import listed_lines
from caffe_prototxt.errors import CaffeError, located, require
from caffe_prototxt.schema import ImageDataParameter
from caffe_prototxt.syntax.text import read_text

_CASE = "source: 'FOLDER/images.txt' root_folder: 'FOLDER/' batch_size: 3 new_height: 5 new_width: 11 shuffle: true"


class Entry(NamedTuple):
    line: int
    path: str
    label: int


@register
class ImageData(ImageSource):
    """Images and labels from a text file with a path and a label on each line."""

    cases = (Case(_CASE, [], tops=2, files=samples.write_images),)

    @property
    def source_param(self) -> ImageDataParameter:
        return self.spec.image_data_param

    def open(self) -> list[Shape]:
        param = self.source_param
        require(bool(param.new_height) == bool(param.new_width), "give both new_height and new_width, or neither")
        self.entries = [self.entry(number, line) for number, line in listed_lines(read_text(self.source))]
        require(self.entries, f"{self.source}: it lists no images")
        self.order = functools.lru_cache(2)(functools.partial(_shuffled, len(self.entries)))
        return super().open()

    def images(self, start: int, count: int) -> tuple[Images, Sequence[int]]:
        start += self.seed % (self.source_param.rand_skip or 1)
        entries = map(self.entry_at, range(start, start + count))
        return self.decoded([Record(functools.partial(self.load, entry), entry.label) for entry in entries])

    def entry_at(self, number: int) -> Entry:
        epoch, index = divmod(number, len(self.entries))
        return self.entries[self.order(self.seed, epoch)[index] if self.source_param.shuffle else index]

    def entry(self, number: int, line: str) -> Entry:
        if not (match := re.fullmatch(r"(.*\S)\s+([-+]?\d{1,10})(\.0*)?", line)):
            raise CaffeError(f"{self.source}:{number}: expected a path and a whole-number label, not '{line[:200]}'")
        return Entry(number, listed_path(match[1], self.source_param.root_folder), int(match[2]))

    def load(self, entry: Entry) -> Array:
        param = self.source_param
        with located(f"{self.source}:{entry.line}: {entry.path}"):
            image = decode_image(Path(entry.path).read_bytes(), param.is_color, entry.path)
        return resize_image(image, param.new_height, param.new_width) if param.new_height else image

    def likely_image(self) -> tuple[int, int, int]:
        return ((3 if self.source_param.is_color else 1), self.source_param.new_height, self.source_param.new_width)


def _shuffled(count: int, seed: int, epoch: int) -> Array:
    return np.random.default_rng([seed, epoch]).permutation(count)
