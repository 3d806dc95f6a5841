"""The base of BatchNorm and of the forks' BN."""

from collections.abc import Sequence

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Layer, around_axis
from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import require, shape_text


class BatchNormBase(Layer):
    """(x − mean) / √(variance + eps) for each channel, then perhaps a learned scale and shift."""

    batch_statistics: bool  # It normalizes by the batch's mean and variance, not by the stored ones.
    eps: float
    scale_index: int | None = None  # of the scale among the parameters; the shift follows it

    def stored_statistics(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def update_statistics(self, mean: Array, variance: Array, samples: int) -> None:
        """Update the stored statistics with a batch's."""

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        fits = self.by_channel(bottom[0])[1] == self.blobs[0].count
        require(fits, f"it has {self.blobs[0].count} channels, but the bottom is {shape_text(bottom[0])}")
        return [bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        mean, variance = self.normalize(bottom[0], top)
        if self.batch_statistics:
            self.update_statistics(mean.ravel(), variance.ravel(), bottom[0].count // len(mean))

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.normalize(bottom[0], top)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        shape = self.by_channel(bottom[0].shape)
        x, dy = self.data(bottom[0]).reshape(shape), self.diff(top[0]).reshape(shape)
        mean, variance = self.statistics(x)
        deviation = self.xp.sqrt(variance + self.eps)
        normalized = (x - mean) / deviation
        if (index := self.scale_index) is not None:
            if self.learns(index):
                self.add_diff(self.blobs[index], (dy * normalized).sum(axis=2).sum(axis=0))
            if self.learns(index + 1):
                self.add_diff(self.blobs[index + 1], dy.sum(axis=2).sum(axis=0))
            dy = dy * self.column(index)
        if propagate_down[0]:
            if self.batch_statistics:
                dy = dy - self.channel_mean(dy) - normalized * self.channel_mean(dy * normalized)
            self.set_diff(bottom[0], dy / deviation)

    def normalize(self, bottom: Blob, top: Sequence[Blob]) -> tuple[Array, Array]:
        """Write the tops, of which any further ones get the mean and the variance. Returns those two."""
        x = self.data(bottom).reshape(self.by_channel(bottom.shape))
        mean, variance = self.statistics(x)
        y = (x - mean) / self.xp.sqrt(variance + self.eps)
        if self.scale_index is not None:
            y = y * self.column(self.scale_index) + self.column(self.scale_index + 1)
        for blob, values in zip(top, (y, mean, variance), strict=False):
            self.set_data(blob, values)
        return mean, variance

    def statistics(self, x: Array) -> tuple[Array, Array]:
        if not self.batch_statistics:
            return self.stored_statistics()
        mean = self.channel_mean(x)
        return mean, self.channel_mean((x - mean) ** 2)

    def column(self, index: int) -> Array:
        return self.data(self.blobs[index]).reshape(-1, 1)

    def channel_mean(self, x: Array) -> Array:
        return x.mean(axis=2).mean(axis=0)[:, None]

    def by_channel(self, shape: Shape) -> tuple[int, int, int]:
        return around_axis((*shape, 1, 1), 1)

    def can_learn(self, index: int) -> bool:
        return self.scale_index is not None and index - self.scale_index in (0, 1)

    def from_stored(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        """Forks store a value for each channel as C, as 1xC or as 1xCx1x1."""
        fitted = list(stored)
        for index, (blob, values) in enumerate(zip(self.blobs, stored, strict=False)):
            if values and values.data.size == blob.count == max(values.data.shape, default=1):
                diff = None if values.diff is None else values.diff.reshape(blob.shape)
                fitted[index] = StoredBlob(values.data.reshape(blob.shape), diff, legacy=False)
        return fitted

    def with_affine(self, normalize: ops.BatchNorm | None) -> ops.Op | None:
        if self.scale_index is None:
            return normalize
        affine = ops.Affine(self.param(self.scale_index), self.param(self.scale_index + 1))
        return ops.Fusion(batch_norm=normalize, affine=affine)
