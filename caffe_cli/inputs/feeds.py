"""Feeds, each of which reads one input's files in batches. Images are decoded ahead of the net, in threads."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from caffe_cli.inputs.arrays import StoredArray
from caffe_cli.inputs.files import Files, as_batch
from caffe_cli.inputs.options import InputOptions
from caffe_cli.inputs.preprocessing import Preprocessing, Region, Scaling
from caffe_cli.workers import batched, prefetched, thread_pool
from caffe_core import Array, Shape
from caffe_prototxt.errors import CaffeError, located, require, shape_text
from caffe_prototxt.schema import TransformationParameter

_GROUP_VALUES, _LARGEST_GROUP = 1 << 16, 16  # A thread's task is at most this many values and images.


class ImageFeed:
    def __init__(self, paths: Sequence[Path], preprocessing: Preprocessing) -> None:
        self.paths, self.preprocessing, self.count = paths, preprocessing, len(paths)
        self.regions: dict[int, Region] = {}  # of the images given so far, by position
        self.unreadable: dict[int, CaffeError] = {}  # Zeros take their places, so that all inputs stay in step.

    def batches(self, size: int) -> Iterator[Array]:
        group = min(max(_GROUP_VALUES // math.prod(self.preprocessing.size), 1), _LARGEST_GROUP)
        return _regrouped(self._images(group, 2 * size // group), size)

    def source_of(self, index: int) -> str:
        return str(self.paths[index])

    def _images(self, group: int, depth: int) -> Iterator[Array]:
        def load(paths: Sequence[Path]) -> list[tuple[Array, Region] | CaffeError]:
            return list(map(self.preprocessing.load, paths))

        groups = prefetched(thread_pool(), load, batched(self.paths, group), depth)
        for position, loaded in enumerate(itertools.chain.from_iterable(groups)):
            if isinstance(loaded, CaffeError):
                self.unreadable[position] = loaded
                yield np.zeros(self.preprocessing.usual_shape, np.float32)
            else:
                values, self.regions[position] = loaded
                yield values


class ArrayFeed:
    """The files' items, one file after another."""

    def __init__(self, arrays: Sequence[StoredArray], declared: Shape | None, scaling: Scaling | None) -> None:
        self.arrays, self.scaling = arrays, scaling
        self.shapes = [as_batch(array, declared) for array in arrays]
        self.count, self.item = sum(shape[0] for shape in self.shapes), self.shapes[0][1:]
        self._ends = list(itertools.accumulate(shape[0] for shape in self.shapes))
        for array, shape in zip(arrays, self.shapes, strict=True):
            if shape[1:] != self.item:
                items = f"{shape_text(shape[1:])}, but those of {arrays[0]} are {shape_text(self.item)}"
                raise CaffeError(f"{array}: its items are {items}")

    def batches(self, size: int) -> Iterator[Array]:
        return _regrouped(self._pieces(size), size)

    def source_of(self, index: int) -> str:
        which = bisect.bisect_right(self._ends, index)
        length = self.shapes[which][0]
        return f"{self.arrays[which].path}" + (f"[{index - self._ends[which] + length}]" if length > 1 else "")

    def _pieces(self, size: int) -> Iterator[Array]:
        for array, shape in zip(self.arrays, self.shapes, strict=True):
            for piece in array.pieces(size if shape[0] > 1 else max(array.shape, default=1)):
                rows = piece.reshape(-1, *self.item)
                if self.scaling:
                    with located(str(array)):
                        rows = self.scaling.apply(rows)
                yield rows


Feed = ImageFeed | ArrayFeed


def make_feeds(
    options: InputOptions,
    files: Mapping[str, Files],
    shapes: Mapping[str, Shape | None],
    transforms: Mapping[str, TransformationParameter],
) -> dict[str, Feed]:
    """The mean and the scale are for images, or without any for the first input's arrays."""
    has_images = any(each.images for each in files.values())
    only_for_images = options.resize or options.crop or options.channel_order
    require(has_images or not only_for_images, "--resize, --crop and --channel-order are for images, not for arrays")
    feeds: dict[str, Feed] = {}
    for name, each in files.items():
        shape = shapes[name]
        if each.images:
            scaling = Scaling(options, transforms.get(name, TransformationParameter()))
            feeds[name] = ImageFeed(each.images, Preprocessing(options, scaling, name, shape))
        else:
            scaled = (options.mean or options.scale) and not has_images and not feeds
            feeds[name] = ArrayFeed(each.arrays, shape, Scaling(options, TransformationParameter()) if scaled else None)
    return feeds


def _regrouped(pieces: Iterable[Array], size: int) -> Iterator[Array]:
    return (batch for (batch,) in regrouped(([piece] for piece in pieces), size))


def regrouped(pieces: Iterable[Sequence[Array]], size: int) -> Iterator[list[Array]]:
    """Batches of `size` rows, but for the last. The arrays of a piece have one length, and are cut alike."""
    waiting, count = list[Sequence[Array]](), 0
    for piece in pieces:
        waiting.append(piece)
        count += len(piece[0])
        while count >= size:
            arrays = _joined(waiting)
            yield [array[:size] for array in arrays]
            count -= size
            waiting = [[array[size:] for array in arrays]] if count else []
    if waiting:
        yield _joined(waiting)


def _joined(pieces: Sequence[Sequence[Array]]) -> list[Array]:
    return [np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in zip(*pieces, strict=True)]
