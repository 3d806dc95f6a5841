"""What the results mean: each item's best classes, or the boxes found in it. Both are rows of the report."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe_cli.running.feeds import Feed, ImageFeed
from caffe_cli.running.passes import Pass
from caffe_cli.running.preparation import View
from caffe_core import Array, Shape
from caffe_layers import Layer
from caffe_layers.data.source import listed_lines
from caffe_layers.detection.yolo import Yolo
from caffe_prototxt.errors import CaffeError, require, shape_text
from caffe_prototxt.syntax.text import read_text

Row = dict[str, Any]

CORNERS = ("left", "top", "right", "bottom")


def read_labels(path: str, classes: int, background: int | None = None) -> dict[int, str]:
    """A name on each line, where a detector's background may be left out, or else SSD's label map."""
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
    """How many scores an item has, or 0 if the blob is no list of them."""
    sizes = [size for size in shape[1:] if size != 1]
    return sizes[0] if len(sizes) == 1 else 0


class Classes:
    key = "classes"

    def __init__(self, blob: str, shape: Shape, feed: Feed, labels: str | None, top: int) -> None:
        self.blob, self.feed, self.top, self.count = blob, feed, top, class_count(shape)
        require(self.count, f"'{blob}' is {shape_text(shape)}, which is not a list of scores; choose one with --blob")
        self.names = read_labels(labels, self.count) if labels else {}

    def rows(self, done: Pass) -> Iterator[Row]:
        scores = done.blobs[self.blob]
        if scores.size != done.count * self.count:
            raise CaffeError(f"'{self.blob}' is {shape_text(scores.shape)}, not {self.count} scores for each item")
        scores = scores.reshape(done.count, -1)
        for item, best in enumerate(np.argsort(-scores, axis=1, kind="stable")[:, : self.top].tolist()):
            for label in best:
                yield _row(self.feed, done, item, label, self.names, scores[item, label])


class Detections:
    key = "detections"

    def __init__(self, blob: str, layer: Layer, feed: Feed, labels: str | None, threshold: float) -> None:
        self.blob, self.feed, self.threshold = blob, feed, threshold
        self.normalized = layer.spec.detection_output_param.normalized_bbox
        self.names = read_labels(labels, *_classes_of(layer)) if labels else {}

    def rows(self, done: Pass) -> Iterator[Row]:
        found = numbered(done.blobs[self.blob], done)[0, 0]
        found = found[found[:, 2] >= self.threshold]
        for item, label, score, *box in found[np.lexsort([-found[:, 2], found[:, 0]])].tolist():
            index = int(item) - done.start
            view = self._view(done.positions[index])
            unit = (view.width, view.height) if self.normalized else view.step
            pixels = np.reshape(box, (2, 2)) * unit + (view.left, view.top)
            corners = dict(zip(CORNERS, pixels.ravel().tolist(), strict=True))
            yield _row(self.feed, done, index, int(label), self.names, score) | corners

    def _view(self, position: int) -> View:
        if isinstance(self.feed, ImageFeed):
            return self.feed.views[position]
        height, width = (1, 1, *self.feed.item[1:])[-2:]
        return View(0, 0, width, height)


def numbered(detections: Array, done: Pass) -> Array:
    """A pass's real detections, with their items numbered through all passes."""
    rows = detections.reshape(-1, 7)
    rows = rows[(rows[:, 1] >= 0) & (rows[:, 0] < done.count)]
    rows[:, 0] += done.start
    return rows[None, None]


def _classes_of(detector: Layer) -> tuple[int, int | None]:
    """Their number, and that of the background."""
    if isinstance(detector, Yolo):
        return detector.yolo.num_classes + 1, 0
    param = detector.spec.detection_output_param
    return param.num_classes, param.background_label_id if param.background_label_id >= 0 else None


def _row(feed: Feed, done: Pass, index: int, label: int, names: dict[int, str], score: float) -> Row:
    finite = float(score) if math.isfinite(score) else None  # JSON has no NaN.
    item, place = done.start + index, feed.place(done.positions[index])
    return {"item": item, "input": place, "class": label, "name": names.get(label), "score": finite}
