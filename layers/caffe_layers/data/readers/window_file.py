"""R-CNN's window file: images, and the boxes in each with their labels and overlaps."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.syntax.text import read_text


class Box(NamedTuple):
    """The corners are inclusive."""

    image: str
    label: int
    overlap: float
    left: int
    top: int
    right: int
    bottom: int


def read_boxes(path: Path) -> Iterator[Box]:
    """Each image is: '#', its number, path, channels, height, width and count of boxes; then six numbers a box."""
    words, image = iter(read_text(path).split()), "the first image"
    try:
        for mark in words:
            require(mark == "#", f"{path}: expected '#' before an image, not '{mark[:50]}'")
            _, image, _, _, _, count = [next(words) for _ in range(6)]
            for _ in range(int(count)):
                label, overlap, *corners = [next(words) for _ in range(6)]
                yield Box(image, int(label), float(overlap), *map(int, corners))
    except (StopIteration, ValueError) as error:
        raise CaffeError(f"{path}: the entry of {image} is cut short or not numeric. {error}") from None
