from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_add_scalar, caffe_axpby, caffe_scal
from caffe_core.ops import Normalize, Op
from caffe_layers.layer import Case
from caffe_layers.normalization.standardizing import Standardizing
from caffe_layers.registry import register
from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import require
from caffe_prototxt.schema import FillerParameter

_NVCAFFE_LEAST_EPS = 1e-5


@register
class BatchNorm(Standardizing):
    """(x − mean) / √(variance + eps) for each channel, by the batch's statistics or by the stored ones.

    The blobs are a decaying sum of means, one of variances, and the weight that divides both.
    NVCaffe's `scale_bias`, or either of its fillers, adds a learned scale and shift.
    """

    cases = (
        Case(bottoms=[(3, 20, 4, 3)]),
        Case(phase="TEST"),
        Case("eps: 0.01", [(7, 5)]),
        Case("", [(6,)]),
        Case("scale_bias: true", [(3, 20, 4, 3)]),
        Case("scale_bias: true", phase="TEST"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.batch_norm_param
        self.measures = not param.use_global_stats if param.HasField("use_global_stats") else self.training
        self.eps, self.decay = param.eps, param.moving_average_fraction
        updates_unused = param.update_global_stats and self.training and not self.measures
        require(not updates_unused, "update_global_stats is not supported in TRAIN beside use_global_stats")
        channels = self.by_channel(bottom[0])[1]
        for size in (channels, channels, 1):
            self.add_param((size,), FillerParameter())
        frozen = all(spec.lr_mult == 0 for spec in self.spec.param[:3])
        if not (filler := self.scale_filler()):
            require(frozen, "its statistics are not learned: remove its param blocks, or give each 'lr_mult: 0'")
            return
        self.scale_index, self.eps = 3, max(self.eps, _NVCAFFE_LEAST_EPS)
        self.add_param((channels,), filler)
        self.add_param((channels,), param.bias_filler)
        if not frozen:  # The blocks are for NVCaffe's older order, and it disregards them too.
            for index, spec in enumerate(self.spec.param):
                spec.lr_mult = spec.decay_mult = index >= 3

    def scale_filler(self) -> FillerParameter | None:
        """None without a scale. Intel's `filler` of ones asks for none: its nets have a Scale layer next."""
        param = self.spec.batch_norm_param
        if param.HasField("scale_filler"):
            return param.scale_filler
        if param.HasField("filler") and (param.filler.type, param.filler.value) != ("constant", 1):
            return param.filler
        by_intel = param.HasField("use_weight_bias") and param.use_weight_bias
        return FillerParameter(value=1) if param.scale_bias or param.HasField("bias_filler") or by_intel else None

    def remember(self, mean: Array, variance: Array, samples: int) -> None:
        means, variances, weight = map(self.mutable_data, self.blobs[:3])
        caffe_axpby(1, mean, self.decay, means)
        caffe_axpby(samples / max(samples - 1, 1), variance, self.decay, variances)
        caffe_scal(self.decay, weight)
        caffe_add_scalar(1, weight)

    def stored_statistics(self) -> tuple[Array, Array]:
        weight = self.data(self.blobs[2])
        share = (weight != 0) / (weight + (weight == 0))
        return self.column(0) * share, self.column(1) * share

    def from_stored(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        """NVCaffe once stored the scale and the shift first. Its statistics are plain, whatever weight it gives."""
        five = [values for values in stored if values]
        if len(five) == len(stored) == 5:
            require(self.scale_index, "5 parameters are stored, as by NVCaffe; give it 'scale_bias: true'")
            one = StoredBlob(np.ones(1), None, legacy=False)
            if five[4].data.size == 1 and five[2].data.size > 1:
                stored = [*five[2:4], one, *five[:2]]
            elif five[2].data.size == 1 and not five[2].data.any():
                stored = [*five[:2], one, *five[3:]]
        return super().from_stored(stored)

    def to_stored(self) -> list[Array]:
        """NVCaffe would not divide five blobs' statistics by their weight, so that is done here."""
        arrays = super().to_stored()
        if self.scale_index and (weight := arrays[2]).any():
            arrays[:3] = [array / weight for array in arrays[:3]]
        return arrays

    def written_blobs(self) -> list[Blob]:
        return self.blobs[:3] if self.measures else []

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        low, high = [(-0.3, 0.3), (1.5, 3), (2, 2), (0.4, 0.9), (-0.2, 0.2)][index]
        return rng.uniform(low, high, self.blobs[index].shape)

    def op(self, bottom: Sequence[Shape]) -> Op | None:
        means, variances, weight = self.blobs[:3]
        return self.with_affine(Normalize((means, variances, weight), self.eps, self.measures, self.decay))
