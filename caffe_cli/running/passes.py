"""Putting the feeds through the net, a batch at a time."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from caffe import Net
from caffe.batches import Arrays, padded
from caffe.graph import infer_shapes
from caffe_cli.inputs.feeds import Feed, ImageFeed, regrouped
from caffe_core import Array
from caffe_prototxt.errors import CaffeError, require, shape_text


@dataclass(frozen=True)
class Batch:
    start: int  # the number of its first item, among those that were run
    positions: list[int]  # of its items in the first input, where the unreadable ones count too
    blobs: Arrays  # valid only until the next batch is run

    @property
    def count(self) -> int:
        return len(self.positions)


class Passes:
    """The first input's items are cut into batches. Another input has as many items, or one that goes with each."""

    def __init__(self, net: Net, feeds: Mapping[str, Feed], wanted: Sequence[str], batch_size: int | None) -> None:
        self.net, self.feeds, self.wanted = net, feeds, wanted
        self.declared = {name: net.blobs[name].shape for name in feeds}
        self.detectors = {top.name: node.layer for node in net.graph.nodes if node.layer.detects for top in node.tops}
        self.first = next(iter(feeds.values()))
        own_size = next(iter(self.declared.values()))[0]
        counts = {name: feed.count for name, feed in feeds.items()}
        # Inputs of different lengths, such as an image and its regions, are not batched but go through in one pass.
        self.single_pass = len(set(counts.values())) > 1 and (
            self.first.count == 1 or all(count == self.declared[name][0] for name, count in counts.items())
        )
        fits = self.single_pass or set(counts.values()) <= {1, self.first.count}
        require(fits, f"the inputs must have the same number of items, but have {counts}")
        sizes_vary = any(isinstance(feed, ImageFeed) and feed.preprocessing.sizes_vary for feed in feeds.values())
        require(not sizes_vary or batch_size in (None, 1), "images of varying size run one by one; drop --batch-size")
        self.size = self.first.count if self.single_pass else 1 if sizes_vary else batch_size or own_size
        self.padded_size = 0  # If the net fits only one batch size, shorter batches are padded to it.
        self.positions: list[int] = []  # of the items run so far
        self.unreadable: list[dict[str, Any]] = []  # the report's entry for each image left out so far
        if not self.single_pass and max(self.size, own_size) > 1 and self._has_fixed_batch(own_size):
            require(batch_size in (None, own_size), f"{net.source}: its layers fit only batches of {own_size}")
            rowwise = (name in self.detectors or net.blobs[name].shape[:1] == (own_size,) for name in wanted)
            self.padded_size = own_size if all(rowwise) else 0

    def __len__(self) -> int:
        return -(-self.first.count // self.size)

    def __iter__(self) -> Iterator[Batch]:
        for positions, *arrays in self._readable() if self.single_pass else regrouped(self._readable(), self.size):
            count = len(positions)
            if self.padded_size:
                arrays = [padded(array, self.padded_size) for array in arrays]
            self._run(dict(zip(self.feeds, arrays, strict=True)), int(positions[0]))
            blobs = {name: self.net.blobs[name].cpu_data() for name in self.wanted}
            if self.padded_size:
                blobs |= {name: array[:count] for name, array in blobs.items() if name not in self.detectors}
            self.positions += positions.tolist()
            yield Batch(len(self.positions) - count, positions.tolist(), blobs)
        require(self.positions, f"none of the {self.first.count:,} items could be read")

    def _readable(self) -> Iterator[list[Array]]:
        """The positions of each batch's items and the inputs' arrays, without the items of unreadable images."""
        starts = range(0, self.first.count, self.size)
        images = [feed for feed in self.feeds.values() if isinstance(feed, ImageFeed)]
        for start, *arrays in zip(starts, *map(self._batches, self.feeds.values()), strict=False):
            positions = np.arange(start, start + len(arrays[0]))
            lost = [position for feed in images for position in self._unreadable_in(feed, positions)]
            kept = np.delete(positions, np.subtract(lost, start)) - start if lost else slice(len(positions))
            if len(set(lost)) < len(positions):
                yield [positions[kept], *(arrays if self.single_pass else (array[kept] for array in arrays))]

    def _unreadable_in(self, feed: ImageFeed, positions: Array) -> list[int]:
        """Warn of the unreadable images at `positions`, and return their positions. One that all items need fails."""
        if feed.unreadable and (self.single_pass or feed.count == 1):
            raise next(iter(feed.unreadable.values()))
        lost = [position for position in positions.tolist() if position in feed.unreadable]
        for position in lost:
            error = str(feed.unreadable[position])
            logging.getLogger("caffe").warning("left out %s", error)
            self.unreadable.append({"position": position, "input": feed.source_of(position), "error": error})
        return lost

    def _batches(self, feed: Feed) -> Iterator[Array]:
        if self.single_pass:
            return feed.batches(feed.count)
        if feed.count < self.first.count:
            return itertools.repeat(next(feed.batches(1)).repeat(min(self.size, self.first.count), axis=0))
        return feed.batches(self.size)

    def _run(self, arrays: Arrays, start: int) -> None:
        for name, array in arrays.items():
            self.net.blobs[name].reshape(*array.shape)
        try:
            self.net.run(**arrays)
        except CaffeError as error:
            for name, array in arrays.items():
                if array.shape[1:] != self.declared[name][1:]:
                    given = f"{self.first.source_of(start)} makes '{name}' {shape_text(array.shape)}"
                    error.args = (f"{error}\n{given}, where the net has {shape_text(self.declared[name])}",)
            raise

    def _has_fixed_batch(self, size: int) -> bool:
        """Whether the results fail to grow in step with the batch, as when a Reshape spells its size out."""
        graph = self.net.graph
        shapes = {top: (2 * size, *graph.shapes[top][1:]) for node in graph.nodes if node.is_input for top in node.tops}
        try:
            infer_shapes((node for node in graph.nodes if not node.is_input), shapes)
        except CaffeError:
            return True
        doubled = {value.name: shape for value, shape in shapes.items()}
        own = {name: self.net.blobs[name].shape for name in self.wanted if name not in self.detectors}
        return any(shape and doubled[name] != (2 * shape[0], *shape[1:]) for name, shape in own.items())
