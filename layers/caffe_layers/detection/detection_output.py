import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from caffe_core import Array, Shape
from caffe_core.ops import NonMaxSuppression
from caffe_layers.detection.boxes import LAST_PIXEL, around, ranked
from caffe_layers.detection.detecting import Detecting
from caffe_layers.layer import MANY, Case, shapes_text, warn_once
from caffe_layers.registry import register
from caffe_prototxt.errors import require
from caffe_prototxt.schema import PriorBoxParameter

_FEW_BOXES = 1000  # Up to here, it is quicker to compare boxes of all classes than to take the classes in turn.


@register
class DetectionOutput(Detecting):
    """SSD's detections, from offsets, class scores and priors, with overlapping boxes of a class suppressed.

    With OpenCV's `normalized_bbox: false` the boxes are in pixels. A fourth bottom is the image, to which `clip`
    then holds them.
    """

    bottoms = (3, 4)
    cases = (
        Case("num_classes: 3 code_type: CENTER_SIZE keep_top_k: 20", [(2, 160), (2, 120), (1, 2, 160)]),
        Case("num_classes: 2 share_location: false nms_param { top_k: 5 }", [(1, 80), (1, 20), (1, 2, 40)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.detection = param = self.spec.detection_output_param
        nms, self.classes = param.nms_param, param.num_classes
        require(self.classes > 0, "num_classes must be given and be at least 1")
        require(nms.nms_threshold >= 0, f"nms_threshold must not be negative, and is {nms.nms_threshold:g}")
        require(0 < nms.eta <= 1, f"eta must be above 0 and at most 1, not {nms.eta:g}")
        self.floor = param.confidence_threshold if param.HasField("confidence_threshold") else -math.inf
        self.most_tried = nms.top_k if nms.HasField("top_k") and nms.top_k >= 0 else MANY  # in each class
        self.most_kept = param.keep_top_k if param.keep_top_k >= 0 else MANY
        self.suppression = NonMaxSuppression(nms.nms_threshold, self.most_kept, nms.eta)
        knows_size = param.normalized_bbox or (len(bottom) == 4 and len(bottom[3]) == 4)
        require(knows_size or not param.clip, "to clip boxes in pixels, it needs the image as a fourth bottom")
        if param.save_output_param.output_directory or param.visualize:
            warn_once(f"{self} gives its detections as a blob; it writes no files and opens no window")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        offsets, scores, priors = bottom[:3]
        parts = (1, 2) if self.detection.variance_encoded_in_target else (2,)  # the boxes, and their variances
        fits = offsets and scores[:1] == offsets[:1] and len(priors) > 2 and priors[0] > 0 and priors[1] in parts
        require(fits, f"it needs offsets and scores of one batch size, and 1x2xN priors, not {shapes_text(bottom)}")
        count = math.prod(priors[2:]) // 4
        needed = count * 4 * (1 if self.detection.share_location else self.classes), count * self.classes
        require(
            (math.prod(offsets[1:]), math.prod(scores[1:]), math.prod(priors[2:]) % 4) == (*needed, 0),
            f"{count} priors and {self.classes} classes need {needed[0]} offsets and {needed[1]} scores an image, "
            f"but the bottoms are {shapes_text(bottom)}",
        )
        return super().reshape(bottom)

    def detect(self, image: int, bottom: Sequence[Array]) -> tuple[Array, Array, Array]:
        offsets, scores, priors = bottom[0][image].reshape(-1, 4), bottom[1][image].ravel(), bottom[2][0]
        decode = functools.partial(self.decode, offsets=offsets, priors=priors, image=bottom[-1].shape)
        labels = [label for label in range(self.classes) if label != self.detection.background_label_id]
        together = self.most_kept <= _FEW_BOXES and self.detection.nms_param.eta == 1 and len(labels) > 1
        groups = [labels] if together else [[label] for label in labels]
        kept = np.concatenate([np.empty(0, int), *(self.survivors(each, scores, decode) for each in groups)])
        kept = kept[np.argsort(-scores[kept], kind="stable")[: self.most_kept]]
        kept = kept[np.argsort(kept % self.classes, kind="stable")]
        return kept % self.classes, scores[kept], decode(kept)

    def survivors(self, labels: list[int], scores: Array, decode: Callable[[Array], Array]) -> Array:
        """The places in `scores` of the best of these classes' boxes that are kept."""
        for tried in self.candidates(labels, scores):
            kept = tried[self.suppress(self.suppression, self.outer(decode(tried)), tried % self.classes)]
            if len(kept) == self.most_kept or len(tried) == len(labels) * self.most_tried:
                break
        return kept

    def candidates(self, labels: list[int], scores: Array) -> Iterator[Array]:
        """As `ranked`, for one class or for all but the background, with `most_tried` of each at most."""
        if len(labels) == 1:
            for best in ranked(scores[labels[0] :: self.classes], self.floor):
                yield best[: self.most_tried] * self.classes + labels[0]
            return
        if len(labels) < self.classes:
            scores = scores.copy()
            scores[self.detection.background_label_id :: self.classes] = -np.inf
        for best in ranked(scores, self.floor):
            own, is_tried = best % self.classes, np.ones(len(best), bool)
            for label in np.flatnonzero(np.bincount(own) > self.most_tried):
                is_tried[np.flatnonzero(own == label)[self.most_tried :]] = False
            yield best[is_tried]

    def outer(self, boxes: Array) -> Array:
        """The boxes' outer edges, whose distances are their sizes."""
        return boxes if self.detection.normalized_bbox else boxes + LAST_PIXEL

    def decode(self, places: Array, offsets: Array, priors: Array, image: Shape) -> Array:
        param, which = self.detection, places // self.classes
        prior, *variance = priors.reshape(len(priors), -1, 4).take(which, axis=1).transpose(0, 2, 1)
        edges = self.outer(prior)
        moves, sizes = offsets.take(which if param.share_location else places, axis=0).T, edges[2:] - edges[:2]
        if not param.variance_encoded_in_target:
            moves = moves * variance[0]
        if param.code_type == PriorBoxParameter.CENTER_SIZE:
            boxes = around(moves[:2] * sizes + (edges[:2] + edges[2:]) / 2, np.exp(moves[2:]) * sizes)
        else:
            boxes = prior + (moves if param.code_type == PriorBoxParameter.CORNER else moves * np.tile(sizes, (2, 1)))
        if not param.clip:
            return boxes
        return boxes.clip(0, 1 if param.normalized_bbox else np.array([[image[3]], [image[2]]] * 2, np.float32) - 1)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        if index == 2:
            count = math.prod(bottom[2][2:]) // 4
            boxes = around(rng.random((2, count)), rng.uniform(0.1, 0.5, (2, count))).T
            return np.tile([boxes, np.full_like(boxes, 0.1)][: bottom[2][1]], (bottom[2][0], 1, 1))
        return rng.dirichlet(np.ones(self.classes), math.prod(bottom[1]) // self.classes) if index == 1 else None
