"""Turning a net's output into rows of the report: each item's best classes, or the boxes detected in it."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe_cli.inputs.feeds import Feed, ImageFeed
from caffe_cli.inputs.preprocessing import Region
from caffe_cli.running.passes import Batch
from caffe_core import Array, Shape
from caffe_layers import Layer
from caffe_layers.data.source import listed_lines
from caffe_layers.detection.yolo import Yolo
from caffe_prototxt.errors import CaffeError, require, shape_text
from caffe_prototxt.syntax.text import read_text

Row = dict[str, Any]

CORNERS = ("left", "top", "right", "bottom")


def read_labels(path: str, classes: int, background: int | None = None) -> dict[int, str]:
    """Read SSD's label map, or else a name on each line. A detector's list may leave out the background class."""
    text = read_text(path)
    if items := re.findall(r"\bitem\s*:?\s*\{(.*?)\}", text, re.DOTALL):
        maps = [dict(re.findall(r"""(\w+)\s*:\s*("[^"]*"|'[^']*'|\S+)""", item)) for item in items]
        require(all(each.get("label", "").isdecimal() for each in maps), f"{path}: an item has no label")
        return {int(each["label"]): each.get("display_name", each.get("name", "")).strip("\"'") for each in maps}
    names = [line for _, line in listed_lines(text)]
    if background is not None and len(names) == classes - 1:
        names.insert(background, "background")
    require(len(names) == classes, f"{path}: it has {len(names)} names, but the net has {classes} classes")
    return dict(enumerate(names))


def class_count(shape: Shape) -> int:
    """How many scores an item has, or 0 if the blob is not a list of scores."""
    sizes = [size for size in shape[1:] if size != 1]
    return sizes[0] if len(sizes) == 1 else 0


class Classes:
    key = "classes"

    def __init__(self, blob: str, shape: Shape, feed: Feed, labels: str | None, top: int) -> None:
        self.blob, self.feed, self.top, self.count = blob, feed, top, class_count(shape)
        require(self.count, f"'{blob}' is {shape_text(shape)}, which is not a list of scores; choose one with --blob")
        self.names = read_labels(labels, self.count) if labels else {}

    def rows(self, batch: Batch) -> Iterator[Row]:
        scores = batch.blobs[self.blob]
        if scores.size != batch.count * self.count:
            raise CaffeError(f"'{self.blob}' is {shape_text(scores.shape)}, not {self.count} scores for each item")
        scores = scores.reshape(batch.count, -1)
        for item, best in enumerate(np.argsort(-scores, axis=1, kind="stable")[:, : self.top].tolist()):
            for label in best:
                yield _row(self.feed, batch, item, label, self.names, scores[item, label])


class Detections:
    key = "detections"

    def __init__(self, blob: str, layer: Layer, feed: Feed, labels: str | None, threshold: float) -> None:
        self.blob, self.feed, self.threshold = blob, feed, threshold
        self.normalized = layer.spec.detection_output_param.normalized_bbox
        self.names = read_labels(labels, *_classes_of(layer)) if labels else {}

    def rows(self, batch: Batch) -> Iterator[Row]:
        found = renumbered(batch.blobs[self.blob], batch)[0, 0]
        found = found[found[:, 2] >= self.threshold]
        for item, label, score, *box in found[np.lexsort([-found[:, 2], found[:, 0]])].tolist():
            index = int(item) - batch.start
            region = self._region(batch.positions[index])
            unit = (region.width, region.height) if self.normalized else region.step
            pixels = np.reshape(box, (2, 2)) * unit + (region.left, region.top)
            corners = dict(zip(CORNERS, pixels.ravel().tolist(), strict=True))
            yield _row(self.feed, batch, index, int(label), self.names, score) | corners

    def _region(self, position: int) -> Region:
        if isinstance(self.feed, ImageFeed):
            return self.feed.regions[position]
        height, width = (1, 1, *self.feed.item[1:])[-2:]
        return Region(0, 0, width, height)


def renumbered(detections: Array, batch: Batch) -> Array:
    """A batch's detections without the padding rows, with item numbers that count on from earlier batches."""
    rows = detections.reshape(-1, 7)
    rows = rows[(rows[:, 1] >= 0) & (rows[:, 0] < batch.count)]
    rows[:, 0] += batch.start
    return rows[None, None]


def _classes_of(detector: Layer) -> tuple[int, int | None]:
    """The number of classes, and the background's label if there is one."""
    if isinstance(detector, Yolo):
        return detector.yolo.num_classes + 1, 0
    param = detector.spec.detection_output_param
    return param.num_classes, param.background_label_id if param.background_label_id >= 0 else None


def _row(feed: Feed, batch: Batch, index: int, label: int, names: dict[int, str], score: float) -> Row:
    finite = float(score) if math.isfinite(score) else None  # JSON has no NaN.
    item, place = batch.start + index, feed.source_of(batch.positions[index])
    return {"item": item, "input": place, "class": label, "name": names.get(label), "score": finite}
