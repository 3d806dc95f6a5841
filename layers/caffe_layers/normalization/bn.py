from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_axpby, ops
from caffe_layers import Case, register
from caffe_layers.normalization.batch_norm_base import BatchNormBase
from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import require
from caffe_prototxt.schema import FillerParameter

_SEGNET_FIELDS = {"scale_filler", "shift_filler", "bn_mode"}
_SEGNET_EPS = 1e-9


@register
class BN(BatchNormBase):
    """Batch normalization with a learned scale and shift: SegNet's or PSPNet's, as its fields tell.

    SegNet's keeps no statistics. It uses the batch's in either phase, and can give the mean and the variance as
    further tops; with `bn_mode: INFERENCE` it only scales and shifts. PSPNet's has running averages of both as
    its last two blobs, and uses them in TEST or if `frozen`.
    """

    tops = (1, 3)
    graded_tops = 1
    scale_index = 0
    cases = (
        Case("bn_mode: LEARN", [(3, 20, 4, 3)]),
        Case("bn_mode: LEARN", tops=3),
        Case("bn_mode: INFERENCE"),
        Case("momentum: 0.8"),
        Case("frozen: true"),
        Case("eps: 0.01", phase="TEST"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param, shape = self.spec.bn_param, (1, self.by_channel(bottom[0])[1], 1, 1)
        given = {field.name for field, _ in param.ListFields()}
        segnets, pspnets = given & _SEGNET_FIELDS, given - _SEGNET_FIELDS
        require(not (segnets and pspnets), f"it mixes SegNet's {sorted(segnets)} with PSPNet's {sorted(pspnets)}")
        self.has_running_averages = bool(pspnets) or (not segnets and len(self.spec.param) > 2)
        if self.has_running_averages:
            self.batch_statistics, self.eps = self.training and not param.frozen, param.eps
            fillers = [param.slope_filler, param.bias_filler, FillerParameter(), FillerParameter(value=param.frozen)]
            self.state = [Blob((1,), self.dtype)]  # ops.BatchNorm divides the statistics by this weight, which is 1.
            self.state[0].mutable_cpu_data()[0] = 1
        else:
            self.batch_statistics = param.bn_mode == param.LEARN
            self.eps = _SEGNET_EPS if self.batch_statistics else 0.0
            fillers = [param.scale_filler, param.shift_filler]
            sizes = (shape[1], shape[1], 1) if self.batch_statistics else ()
            self.state = [Blob((size,), self.dtype) for size in sizes]  # ops.BatchNorm needs sums to update.
        for filler in fillers:
            self.add_param(shape, filler)
        is_segnet_learning = self.batch_statistics and not self.has_running_averages
        require(len(self.spec.top) == 1 or is_segnet_learning, "only SegNet's, in bn_mode LEARN, has further tops")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [*super().reshape(bottom), *[self.blobs[0].shape] * 2]

    def stored_statistics(self) -> tuple[Array, Array]:
        if self.has_running_averages:
            return self.column(2), self.column(3)
        return self.xp.zeros_like(self.column(0)), self.xp.ones_like(self.column(0))

    def update_statistics(self, mean: Array, variance: Array, samples: int) -> None:
        momentum = self.spec.bn_param.momentum
        for blob, values in zip(self.blobs[2:], (mean, variance), strict=False):
            caffe_axpby(1 - momentum, values, momentum, self.mutable_data(blob).reshape(-1))

    def from_stored(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        is_pspnets = len(stored) == 4 and not self.has_running_averages
        require(not is_pspnets, "4 parameters are stored, as by PSPNet; give it one of that fork's fields, such as eps")
        return super().from_stored(stored)

    def written_blobs(self) -> list[Blob]:
        return self.state + self.blobs[2:] if self.batch_statistics else self.state

    def can_learn(self, index: int) -> bool:
        return index < 2 and not self.spec.bn_param.frozen

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        low, high = [(0.4, 0.9), (-0.2, 0.2), (-0.15, 0.15), (0.75, 1.5)][index]
        return rng.uniform(low, high, self.blobs[index].shape)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        updates_averages = self.has_running_averages and self.batch_statistics  # The op can update only sums.
        if len(self.spec.top) > 1 or updates_averages:
            return None
        if not self.state:
            return self.with_affine(None)
        means, variances, weight = *self.blobs[2:], *self.state
        return self.with_affine(ops.BatchNorm((means, variances, weight), self.eps, self.batch_statistics, decay=0))
