import math
from collections.abc import Iterator, Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_copy, caffe_set, ops
from caffe_layers import Case, register
from caffe_layers.random_layer import RandomLayer
from caffe_layers.vision.geometry import require_four_axes
from caffe_layers.vision.pooling import Pooling
from caffe_prototxt.errors import located, require, shape_text
from caffe_prototxt.schema import LayerParameter


@register
class SPP(RandomLayer):
    """Spatial pyramid pooling: level l pools into 2^l by 2^l bins, and the levels are flattened side by side."""

    cases = (
        Case("pyramid_height: 3", [(2, 3, 9, 8)]),
        Case("pyramid_height: 1 pool: AVE"),
        Case("pyramid_height: 2 pool: STOCHASTIC", [(2, 3, 4, 6)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.spp_param
        require(1 <= param.pyramid_height <= 16, f"pyramid_height must be from 1 to 16, not {param.pyramid_height}")
        if param.pool == param.STOCHASTIC:
            self.add_counter()

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_four_axes(bottom[0])
        shapes = [shape for _, shape in self.levels(bottom[0])]
        return shapes if len(shapes) == 1 else [(bottom[0][0], sum(math.prod(shape[1:]) for shape in shapes))]

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        for pooling, pooled, columns in self.level_parts(bottom[0], self.mutable_data(top[0])):
            pooling.recompute(bottom, [pooled])
            caffe_copy(self.data(pooled), columns)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        scratch = bottom[0].alias(bottom[0].shape, own_diff=True)
        caffe_set(0, self.mutable_diff(bottom[0]))
        for pooling, pooled, columns in self.level_parts(bottom[0], self.diff(top[0])):
            if self.state:  # Only STOCHASTIC's gradient reads its top.
                pooling.recompute(bottom, [pooled])
            self.set_diff(pooled, columns)
            pooling.backward([pooled], propagate_down, [scratch])
            self.add_diff(bottom[0], self.diff(scratch))

    def level_parts(self, bottom: Blob, whole: Array) -> Iterator[tuple[Pooling, Blob, Array]]:
        """Each level's layer, a top for it, and its columns of `whole`."""
        start = 0
        for pooling, shape in self.levels(bottom.shape):
            end = start + math.prod(shape[1:])
            yield pooling, Blob(shape, self.dtype), whole.reshape(len(whole), -1)[:, start:end]
            start = end

    def levels(self, shape: Shape) -> Iterator[tuple[Pooling, Shape]]:
        for level in range(self.spec.spp_param.pyramid_height):
            bins, spec = 2**level, LayerParameter(top=["pooled"], phase=self.spec.phase)
            spec.pooling_param.pool = self.spec.spp_param.pool  # type: ignore[assignment]
            for axis, size in zip("hw", shape[2:], strict=True):
                kernel = math.ceil(size / bins)
                sizes = {"kernel": kernel, "stride": kernel, "pad": math.ceil((kernel * bins - size) / 2)}
                for name, value in sizes.items():
                    setattr(spec.pooling_param, f"{name}_{axis}", value)
            pooling = Pooling(spec, self.dtype)
            pooling.device, pooling.state = self.device, self.state
            with located(f"{shape_text(shape[2:])} does not suit a level of {bins}x{bins} bins"):
                pooling.setup([shape])
            yield pooling, pooling.reshape([shape])[0]

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.uniform(0.1, 1, bottom[0]) if self.state else None

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        average = self.spec.spp_param.pool == self.spec.spp_param.AVE
        levels = [(ops.Pool(layer.window(bottom[0]), average), shape[2:]) for layer, shape in self.levels(bottom[0])]
        return None if self.state else ops.SPP(tuple(levels))
