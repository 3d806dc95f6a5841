import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Shape, ops
from caffe_layers import MANY, Case, register, shapes_text
from caffe_layers.detection.boxes import PIXEL_OFFSET, from_centres, top_scores
from caffe_layers.detection.detecting import BoxSelection
from caffe_prototxt.errors import require


@register
class Proposal(BoxSelection):
    """Faster R-CNN's regions, from anchors' scores, their offsets and `im_info`. A second top has the scores.

    `im_info` holds each image's height, width and scale. A region is (image, left, top, right, bottom), in pixels.
    """

    bottoms, tops = (3, 3), (1, 2)
    cases = (Case("scale: [2, 4] post_nms_topn: 20", [(2, 12, 7, 9), (2, 24, 7, 9), (2, 3)], tops=2),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.proposal = param = self.spec.proposal_param
        given = [param.feat_stride, param.base_size, *param.ratio, *param.scale]
        require(all(0 < value < math.inf for value in given), "the stride, sizes, ratios and scales must be above 0")
        self.ratios, self.scales = list(param.ratio) or [0.5, 1, 2], list(param.scale) or [8, 16, 32]
        self.pre_nms_count, self.post_nms_count = param.pre_nms_topn or MANY, param.post_nms_topn or MANY
        self.suppression = ops.NonMaxSuppression(param.nms_thresh, self.post_nms_count)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        (scores, offsets, info), anchors = bottom, len(self.ratios) * len(self.scales)
        fits = len(scores) == 4 and scores[1] == 2 * anchors and offsets == (scores[0], 4 * anchors, *scores[2:])
        fits = fits and info[:1] in ((1,), scores[:1]) and math.prod(info[1:]) >= 3
        needs = f"{anchors} anchors need maps of {2 * anchors} scores and {4 * anchors} offsets"
        require(fits, f"{needs}, then each image's height, width and scale, but the bottoms are {shapes_text(bottom)}")
        max_regions = scores[0] * min(self.post_nms_count, self.pre_nms_count, anchors * scores[2] * scores[3])
        return [(max_regions, 5), (max_regions, 1)]

    def choose(self, *bottom: Array) -> Sequence[Array]:
        scores, offsets, info = bottom
        found = [np.empty((6, 0), np.float32)]
        for image in range(len(scores)):
            size = info[image % len(info)].ravel()[:3]
            require(size.min() > 0, f"im_info must hold the image's height, width and scale, not {size.tolist()}")
            boxes, kept_scores = self.propose(scores[image, scores.shape[1] // 2 :], offsets[image], *size)
            found.append(np.vstack([np.full(len(kept_scores), image, np.float32), boxes, kept_scores]))
        rows = np.concatenate(found, axis=1).T
        return rows[:, :5], rows[:, 5:]

    def propose(self, scores: Array, offsets: Array, height: float, width: float, scale: float) -> tuple[Array, Array]:
        boxes = self.decode(offsets).clip(0, np.array([[width], [height]] * 2) - 1)
        large = (boxes[2:] - boxes[:2] + 1 >= self.proposal.min_size * scale).all(axis=0)
        scores = np.where(large, scores.ravel(), -np.inf)
        for best in top_scores(scores):
            tried = best[: self.pre_nms_count]
            kept = tried[self.suppress(self.suppression, boxes.take(tried, axis=1) + PIXEL_OFFSET, 0)]
            if len(tried) == self.pre_nms_count or len(kept) == self.post_nms_count:
                break
        return boxes[:, kept], scores[kept]

    def decode(self, offsets: Array) -> Array:
        """Every anchor at every cell, moved by its offsets."""
        param, ratios = self.proposal, np.array(self.ratios)
        widths = np.round(np.sqrt(param.base_size**2 / ratios))
        sizes = np.multiply.outer([widths, np.round(widths * ratios)], self.scales).reshape(2, -1, 1, 1)
        centres = np.indices(offsets.shape[1:], np.float32)[::-1, None] * param.feat_stride + param.base_size / 2
        deltas, sizes = offsets.reshape(-1, 4, *offsets.shape[1:]).swapaxes(0, 1), sizes.astype(np.float32)
        return from_centres(deltas[:2] * sizes + centres, np.exp(deltas[2:]) * sizes).reshape(4, -1)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        if index < 2:
            return rng.normal(0, 0.2, bottom[1]) if index else rng.random(bottom[0])
        info = np.ones((bottom[2][0], math.prod(bottom[2][1:])))
        info[:, :2] = np.multiply(bottom[0][2:], self.proposal.feat_stride)
        return info
