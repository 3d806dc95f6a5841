import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, Layer, register, shapes_text
from caffe_prototxt.errors import require


@register
class PriorBox(Layer):
    """SSD's default boxes around each cell of a feature map, and their variances. The second bottom is the image."""

    bottoms = (1, 2)
    graded_bottoms = graded_tops = 0
    waits = True
    cases = (
        Case("min_size: 4 max_size: 9 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2]", [(2, 5, 4, 3), (2, 3, 20, 16)]),
        Case("min_size: [4, 8] clip: true img_size: 30 step: 8"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.prior_box_param
        self.sizes = self.box_sizes()
        self.variances = list(param.variance) or [0.1]
        require(len(self.variances) in (1, 4) and min(self.variances) > 0, "give one or four variances, above 0")
        self.image, self.steps = self.pair("img_size", "img"), self.pair("step", "step")
        require(self.image or len(bottom) > 1, "it needs the image as a second bottom, or img_size")

    def box_sizes(self) -> list[tuple[float, float]]:
        """The widths and heights of the boxes at one cell."""
        param, ratios = self.spec.prior_box_param, [1.0]
        given = [*param.min_size, *param.max_size, *param.aspect_ratio, *param.width, *param.height]
        require(all(0 < value < math.inf for value in given), "sizes and aspect ratios must be above 0")
        if param.width or param.height:
            fits = len(given) == 2 * len(param.width) == 2 * len(param.height)
            require(fits, "give widths with as many heights, alone")
            return list(zip(param.width, param.height, strict=True))
        require(param.min_size, "min_size is missing")
        require(len(param.max_size) in (0, len(param.min_size)), "give one max_size for each min_size, or none")
        for ratio in param.aspect_ratio:
            if all(abs(ratio - other) >= 1e-6 for other in ratios):
                ratios += [ratio, 1 / ratio] if param.flip else [ratio]
        sizes: list[tuple[float, float]] = []
        for index, min_size in enumerate(param.min_size):
            side = int(min_size)  # SSD drops the fractions, and its models were trained so.
            sizes.append((side, side))
            if param.max_size:
                require(param.max_size[index] > min_size, f"max_size must be above min_size, {min_size:g}")
                larger = math.sqrt(side * int(param.max_size[index]))
                sizes.append((larger, larger))
            sizes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return sizes

    def pair(self, both: str, stem: str) -> tuple[float, float] | None:
        """A setting's (horizontal, vertical) values, from the field `both` or from `stem`_w and `stem`_h."""
        given = {field.name: value for field, value in self.spec.prior_box_param.ListFields()}
        named = given.keys() & {both, f"{stem}_h", f"{stem}_w"}
        require(named in (set(), {both}, {f"{stem}_h", f"{stem}_w"}), f"give {both}, or both {stem}_h and {stem}_w")
        require(all(given[name] > 0 for name in named), f"{' and '.join(sorted(named))} must be above 0")
        return (given.get(both) or given[f"{stem}_w"], given.get(both) or given[f"{stem}_h"]) if named else None

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require(all(len(shape) == 4 for shape in bottom), f"the bottoms need four axes, and are {shapes_text(bottom)}")
        return [(1, 2, math.prod(bottom[0][2:]) * len(self.sizes) * 4)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.set_data(top[0], self.priors([blob.shape for blob in bottom]))

    def priors(self, bottom: Sequence[Shape]) -> Array:
        param, (rows, columns) = self.spec.prior_box_param, bottom[0][2:]
        image = np.array(self.image or bottom[1][:1:-1])
        cells = np.stack(np.meshgrid(range(columns), range(rows)), axis=2)[:, :, None]
        centres, halves = (cells + param.offset) * (self.steps or image / (columns, rows)), np.divide(self.sizes, 2)
        boxes = np.concatenate([(centres - halves) / image, (centres + halves) / image], axis=3)
        both = [boxes.clip(0, 1) if param.clip else boxes, np.broadcast_to(self.variances, boxes.shape)]
        return np.reshape(both, (1, 2, -1))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        return ops.Constant(self.priors(bottom))
