"""The detection layers of MobileNet-YOLO, for YOLO's second and third versions."""

from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import MANY, Case, register, shapes_text
from caffe_layers.activation.sigmoid import sigmoid
from caffe_layers.detection.boxes import from_centres, top_scores
from caffe_layers.detection.detecting import DetectionBase
from caffe_prototxt.errors import require
from caffe_prototxt.schema import YoloDetectionOutputParameter, Yolov3DetectionOutputParameter


class Yolo(DetectionBase):
    """Each cell of each bottom has, for each anchor, a box, an object score and class scores.

    Boxes suppress each other whatever their classes, so only a box's best class counts. Labels start at 1.
    """

    yolo: YoloDetectionOutputParameter | Yolov3DetectionOutputParameter
    anchors: list[Array]  # for each bottom: the anchors' widths, and their heights, in cells
    box_values = 4

    def best_class_probability(self, classes: Array) -> Array:
        raise NotImplementedError

    def read_anchors(self, chosen: Sequence[int]) -> Array:
        biases, last = self.yolo.biases, max(chosen, default=0)
        require(self.yolo.num_box > 0 and self.yolo.num_classes > 0, "num_box and num_classes must be at least 1")
        require(2 * last + 1 < len(biases), f"anchor {last} needs {2 * last + 2} biases, and there are {len(biases)}")
        return np.array([biases[2 * anchor : 2 * anchor + 2] for anchor in chosen], np.float32).T

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        boxes, classes = self.yolo.num_box, self.yolo.num_classes
        channels = boxes * (self.box_values + 1 + classes)
        fits = all(len(shape) == 4 and shape[:2] == (bottom[0][0], channels) for shape in bottom)
        needs = f"{boxes} boxes and {classes} classes need maps of {channels} channels"
        require(fits, f"{needs}, not {shapes_text(bottom)}")
        return super().reshape(bottom)

    def detect(self, image: int, bottom: Sequence[Array]) -> tuple[Array, Array, Array]:
        found = [self.decode(array[image], anchors) for array, anchors in zip(bottom, self.anchors, strict=True)]
        labels, scores, boxes = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        (best,) = top_scores(scores, count=MANY)
        kept = best[self.suppress(ops.NonMaxSuppression(self.yolo.nms_threshold, MANY), boxes[:, best], 0)]
        return labels[kept], scores[kept], boxes[:, kept]

    def decode(self, cells: Array, anchors: Array) -> tuple[Array, Array, Array]:
        values = cells.reshape(self.yolo.num_box, -1, *cells.shape[1:]).swapaxes(0, 1)
        objectness = sigmoid(values[self.box_values])
        candidates = np.nonzero(objectness > self.yolo.confidence_threshold)  # A score never exceeds its objectness.
        anchor, row, column = candidates
        box, _, classes = np.split(values[:, *candidates], [self.box_values, self.box_values + 1])
        scores = objectness[candidates] * self.best_class_probability(classes)
        grid = np.array(cells.shape[:0:-1])[:, None]  # the number of columns, and of rows
        if self.box_values == 8:  # Each number is followed by its uncertainty.
            box, scores = box[::2], scores * (1 - sigmoid(box[1::2]).mean(axis=0))
        centres = (sigmoid(box[:2]) + np.stack([column, row])) / grid
        boxes = from_centres(centres, np.exp(box[2:]) * anchors[:, anchor] / grid)
        likely = scores > self.yolo.confidence_threshold
        return classes.argmax(axis=0)[likely] + 1, scores[likely], boxes[:, likely].astype(np.float32)


@register
class YoloDetectionOutput(Yolo):
    """YOLOv2's detections, in the rows of DetectionOutput. `biases` are the anchors' sizes in cells."""

    bottoms = (1, 2)
    cases = (Case("num_classes: 3 num_box: 2 biases: [1, 2, 3, 2] confidence_threshold: 0.3", [(2, 16, 4, 5)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.yolo = param = self.spec.yolo_detection_output_param
        require(param.coords == 4, f"coords must be 4, not {param.coords}")
        self.anchors = [self.read_anchors(range(min(param.num_box, len(param.biases) + 1)))] * len(bottom)

    def best_class_probability(self, classes: Array) -> Array:
        return 1 / np.exp(classes - classes.max(axis=0)).sum(axis=0)


@register
class Yolov3DetectionOutput(Yolo):
    """YOLOv3's detections, in the rows of DetectionOutput. `mask` lists each bottom's anchors among the `biases`."""

    bottoms = (1, MANY)
    cases = (
        Case(
            "num_classes: 2 num_box: 1 biases: [8, 9, 20, 16] mask: [1, 0] anchors_scale: [16, 8]",
            [(2, 7, 2, 3), (2, 7, 4, 6)],
        ),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.yolo = param = self.spec.yolov3_detection_output_param
        self.box_values, count = 8 if param.gaussian_box else 4, len(bottom)
        require(param.mask_group_num == count, f"mask_group_num is {param.mask_group_num}, for {count} bottoms")
        strides, per_bottom = param.anchors_scale[:count], len(param.mask) // count
        require(len(strides) == count and all(strides), "it needs an anchors_scale above 0 for each bottom")
        require(per_bottom >= param.num_box, f"it needs {param.num_box} mask values for each bottom")
        masks = (param.mask[index * per_bottom :][: param.num_box] for index in range(count))
        self.anchors = [self.read_anchors(mask) / stride for mask, stride in zip(masks, strides, strict=True)]

    def best_class_probability(self, classes: Array) -> Array:
        return sigmoid(classes.max(axis=0))
