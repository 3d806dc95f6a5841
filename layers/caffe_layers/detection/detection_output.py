import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import MANY, Case, register, shapes_text, warn_once
from caffe_layers.detection.boxes import PIXEL_OFFSET, from_centres, top_scores
from caffe_layers.detection.detecting import DetectionBase
from caffe_prototxt.errors import require
from caffe_prototxt.schema import PriorBoxParameter

_FEW_BOXES = 1000  # Up to this keep_top_k, one NMS over all classes is faster than one for each.


@register
class DetectionOutput(DetectionBase):
    """SSD's detections, from offsets, class scores and priors, with overlapping boxes of a class suppressed.

    With OpenCV's `normalized_bbox: false` the boxes are in pixels. A fourth bottom is the image, to which `clip`
    then clamps them.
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
        self.score_threshold = param.confidence_threshold if param.HasField("confidence_threshold") else -math.inf
        self.pre_nms_count = nms.top_k if nms.HasField("top_k") and nms.top_k >= 0 else MANY  # in each class
        self.post_nms_count = param.keep_top_k if param.keep_top_k >= 0 else MANY
        self.suppression = ops.NonMaxSuppression(nms.nms_threshold, self.post_nms_count, nms.eta)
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
        locs, confs = count * 4 * (1 if self.detection.share_location else self.classes), count * self.classes
        fits = (math.prod(offsets[1:]), math.prod(scores[1:]), math.prod(priors[2:])) == (locs, confs, 4 * count)
        needs = f"{count} priors and {self.classes} classes need {locs} offsets and {confs} scores an image"
        require(fits, f"{needs}, but the bottoms are {shapes_text(bottom)}")
        return super().reshape(bottom)

    def detect(self, image: int, bottom: Sequence[Array]) -> tuple[Array, Array, Array]:
        offsets, scores, priors = bottom[0][image].reshape(-1, 4), bottom[1][image].ravel(), bottom[2][0]
        decode = functools.partial(self.decode, offsets=offsets, priors=priors, image=bottom[-1].shape)
        labels = [label for label in range(self.classes) if label != self.detection.background_label_id]
        together = self.post_nms_count <= _FEW_BOXES and self.detection.nms_param.eta == 1 and len(labels) > 1
        groups = [labels] if together else [[label] for label in labels]
        kept = np.concatenate([np.empty(0, int), *(self.survivors(each, scores, decode) for each in groups)])
        kept = kept[np.argsort(-scores[kept], kind="stable")[: self.post_nms_count]]
        kept = kept[np.argsort(kept % self.classes, kind="stable")]
        return kept % self.classes, scores[kept], decode(kept)

    def survivors(self, labels: list[int], scores: Array, decode: Callable[[Array], Array]) -> Array:
        """The indices in `scores` of the best boxes of these classes that survive NMS."""
        for tried in self.candidates(labels, scores):
            kept = tried[self.suppress(self.suppression, self.exclusive(decode(tried)), tried % self.classes)]
            if len(kept) == self.post_nms_count or len(tried) == len(labels) * self.pre_nms_count:
                break
        return kept

    def candidates(self, labels: list[int], scores: Array) -> Iterator[Array]:
        """As `top_scores`, for one class or for all but the background, with `pre_nms_count` of each at most."""
        if len(labels) == 1:
            for best in top_scores(scores[labels[0] :: self.classes], self.score_threshold):
                yield best[: self.pre_nms_count] * self.classes + labels[0]
            return
        if len(labels) < self.classes:
            scores = scores.copy()
            scores[self.detection.background_label_id :: self.classes] = -np.inf
        for best in top_scores(scores, self.score_threshold):
            classes_of_best, is_tried = best % self.classes, np.ones(len(best), bool)
            for label in np.flatnonzero(np.bincount(classes_of_best) > self.pre_nms_count):
                is_tried[np.flatnonzero(classes_of_best == label)[self.pre_nms_count :]] = False
            yield best[is_tried]

    def exclusive(self, boxes: Array) -> Array:
        """The boxes with exclusive right and bottom edges, so that right − left is the width."""
        return boxes if self.detection.normalized_bbox else boxes + PIXEL_OFFSET

    def decode(self, indices: Array, offsets: Array, priors: Array, image: Shape) -> Array:
        param, prior_indices = self.detection, indices // self.classes
        prior, *variance = priors.reshape(len(priors), -1, 4).take(prior_indices, axis=1).transpose(0, 2, 1)
        edges = self.exclusive(prior)
        sizes = edges[2:] - edges[:2]
        deltas = offsets.take(prior_indices if param.share_location else indices, axis=0).T
        if not param.variance_encoded_in_target:
            deltas = deltas * variance[0]
        if param.code_type == PriorBoxParameter.CENTER_SIZE:
            boxes = from_centres(deltas[:2] * sizes + (edges[:2] + edges[2:]) / 2, np.exp(deltas[2:]) * sizes)
        else:
            boxes = prior + (deltas if param.code_type == PriorBoxParameter.CORNER else deltas * np.tile(sizes, (2, 1)))
        if not param.clip:
            return boxes
        return boxes.clip(0, 1 if param.normalized_bbox else np.array([[image[3]], [image[2]]] * 2, np.float32) - 1)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        if index == 2:
            count = math.prod(bottom[2][2:]) // 4
            boxes = from_centres(rng.random((2, count)), rng.uniform(0.1, 0.5, (2, count))).T
            return np.tile([boxes, np.full_like(boxes, 0.1)][: bottom[2][1]], (bottom[2][0], 1, 1))
        return rng.dirichlet(np.ones(self.classes), math.prod(bottom[1]) // self.classes) if index == 1 else None
