from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_add_scalar, caffe_axpby, caffe_scal
from caffe_core.ops import Normalize, Op
from caffe_layers.layer import Case, Layer, around_axis
from caffe_layers.registry import register
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import FillerParameter


@register
class BatchNorm(Layer):
    """(x − mean) / √(variance + eps) for each channel, by the batch's statistics or by the stored ones.

    The blobs are a decaying sum of means, one of variances, and the weight that divides both.
    """

    cases = (Case(bottoms=[(3, 20, 4, 3)]), Case(phase="TEST"), Case("eps: 0.01", [(7, 5)]), Case("", [(6,)]))

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.batch_norm_param
        self.measures = not param.use_global_stats if param.HasField("use_global_stats") else self.training
        self.eps, self.decay = param.eps, param.moving_average_fraction
        frozen = all(spec.lr_mult == 0 for spec in self.spec.param)
        require(frozen, "its statistics are not learned: remove its param blocks, or give each 'lr_mult: 0'")
        channels = self.by_channel(bottom[0])[1]
        for size in (channels, channels, 1):
            self.add_param((size,), FillerParameter())

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = self.by_channel(bottom[0])[1] == self.blobs[0].count
        require(fits, f"it has {self.blobs[0].count} channels, but the bottom is {shape_text(bottom[0])}")
        return [bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        mean, variance = self.normalize(bottom[0], top[0])
        if self.measures:
            means, variances, weight = map(self.mutable_data, self.blobs)
            samples = bottom[0].count // len(means)
            caffe_axpby(1, mean.ravel(), self.decay, means)
            caffe_axpby(samples / max(samples - 1, 1), variance.ravel(), self.decay, variances)
            caffe_scal(self.decay, weight)
            caffe_add_scalar(1, weight)

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.normalize(bottom[0], top[0])

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        shape = self.by_channel(bottom[0].shape)
        x, y, dy = (array.reshape(shape) for array in (self.data(bottom[0]), self.data(top[0]), self.diff(top[0])))
        if self.measures:
            dy = dy - self.channel_mean(dy) - y * self.channel_mean(dy * y)
        self.set_diff(bottom[0], dy / self.xp.sqrt(self.statistics(x)[1] + self.eps))

    def normalize(self, bottom: Blob, top: Blob) -> tuple[Array, Array]:
        x = self.data(bottom).reshape(self.by_channel(bottom.shape))
        mean, variance = self.statistics(x)
        self.set_data(top, (x - mean) / self.xp.sqrt(variance + self.eps))
        return mean, variance

    def statistics(self, x: Array) -> tuple[Array, Array]:
        if self.measures:
            mean = self.channel_mean(x)
            return mean, self.channel_mean((x - mean) ** 2)
        means, variances, weight = map(self.data, self.blobs)
        share = (weight != 0) / (weight + (weight == 0))
        return (means * share)[:, None], (variances * share)[:, None]

    def channel_mean(self, x: Array) -> Array:
        return x.mean(axis=2).mean(axis=0)[:, None]

    def by_channel(self, shape: Shape) -> tuple[int, int, int]:
        return around_axis((*shape, 1, 1), 1)

    def written_blobs(self) -> list[Blob]:
        return self.blobs if self.measures else []

    def can_learn(self, index: int) -> bool:
        return False

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        low, high = [(-0.3, 0.3), (1.5, 3), (2, 2)][index]
        return rng.uniform(low, high, self.blobs[index].shape)

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        means, variances, weight = self.blobs
        return Normalize((means, variances, weight), self.eps, self.measures, self.decay)
