from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_add_scalar, caffe_axpby, caffe_scal, ops
from caffe_layers import Case, register, warn_once
from caffe_layers.normalization import nvcaffe
from caffe_layers.normalization.batch_norm_base import BatchNormBase
from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import require
from caffe_prototxt.schema import FillerParameter

_NVCAFFE_FIELDS = {"scale_bias", "scale_filler", "bias_filler"}
_INTEL_FIELDS = {"filler", "use_weight_bias"}  # Intel Caffe has a bias_filler too.


@register
class BatchNorm(BatchNormBase):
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
        given = {field.name for field, _ in param.ListFields()}
        self.is_nvcaffes = bool(given & _NVCAFFE_FIELDS) and not given & _INTEL_FIELDS
        self.batch_statistics = not param.use_global_stats if "use_global_stats" in given else self.training
        if self.is_nvcaffes and self.batch_statistics != self.training:
            may_be_obeyed = param.engine == param.CAFFE and "scale_bias" not in given
            complaint = "with engine CAFFE, NVCaffe obeys use_global_stats only up to 0.15; remove it if yours is later"
            require(not may_be_obeyed, complaint)
            warn_once("as in NVCaffe, BatchNorm with that fork's fields goes by the phase, not by use_global_stats")
            self.batch_statistics = self.training
        self.eps = max(param.eps, nvcaffe.MIN_EPS) if self.is_nvcaffes or self.scale_filler() else param.eps
        self.decay = param.moving_average_fraction
        updates_unused = param.update_global_stats and self.training and not self.batch_statistics
        require(not updates_unused, "update_global_stats is not supported in TRAIN beside use_global_stats")
        channels = self.by_channel(bottom[0])[1]
        for size in (channels, channels, 1):
            self.add_param((size,), FillerParameter())
        frozen = all(spec.lr_mult == 0 for spec in self.spec.param[:3])
        if filler := self.scale_filler():
            self.scale_index = 3
            self.add_param((channels,), filler)
            self.add_param((channels,), param.bias_filler)
        if not frozen:  # NVCaffe ignores the param blocks, which may follow its older order of blobs.
            advice = "remove its param blocks, or give each 'lr_mult: 0'"
            require(filler or self.is_nvcaffes, f"its statistics are not learned: {advice}")
            for index, spec in enumerate(self.spec.param):
                spec.lr_mult = spec.decay_mult = index >= 3

    def scale_filler(self) -> FillerParameter | None:
        """The learned scale's filler, if any. Intel's `filler` of ones means no scale: a Scale layer follows."""
        param = self.spec.batch_norm_param
        if param.HasField("scale_filler"):
            return param.scale_filler
        if param.HasField("filler") and (param.filler.type, param.filler.value) != ("constant", 1):
            return param.filler
        by_intel = param.HasField("use_weight_bias") and param.use_weight_bias
        return FillerParameter(value=1) if param.scale_bias or param.HasField("bias_filler") or by_intel else None

    def update_statistics(self, mean: Array, variance: Array, samples: int) -> None:
        means, variances, weight = map(self.mutable_data, self.blobs[:3])
        caffe_axpby(1, mean, self.decay, means)
        caffe_axpby(samples / max(samples - 1, 1), variance, self.decay, variances)
        caffe_scal(self.decay, weight)
        caffe_add_scalar(1, weight)

    def stored_statistics(self) -> tuple[Array, Array]:
        weight = self.data(self.blobs[2])
        factor = (weight != 0) / (weight + (weight == 0))
        return self.column(0) * factor, self.column(1) * factor

    def from_stored(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        param, blobs = self.spec.batch_norm_param, [values for values in stored if values]
        if len(blobs) == len(stored) == 5:
            require(self.scale_index, "5 parameters are stored, as by NVCaffe; give it 'scale_bias: true'")
        if len(blobs) == len(stored) and nvcaffe.is_nvcaffes(blobs):
            conflict = "its weights are NVCaffe's, which uses the stored statistics in TEST"
            advice = "'use_global_stats: false' asks Caffe for the batch's; remove that field"
            require(self.training or not self.batch_statistics, f"{conflict}, but {advice}")
            stored = nvcaffe.converted(blobs, param, self.eps)
        elif len(stored) == 3 and self.is_nvcaffes and not param.HasField("scale_bias"):
            # Without cuDNN, NVCaffe 0.14 accepts the fillers but has no scale and shift.
            identity = (np.full(self.blobs[0].shape, value) for value in (1.0, 0.0))
            stored = [*stored, *(StoredBlob(values, None, legacy=False) for values in identity)]
        return super().from_stored(stored)

    def to_stored(self) -> list[Array]:
        """With five blobs, store the statistics already divided by their weight, since NVCaffe does not divide."""
        arrays = super().to_stored()
        if self.scale_index and (weight := arrays[2]).any():
            arrays[:3] = [array / weight for array in arrays[:3]]
        return arrays

    def written_blobs(self) -> list[Blob]:
        return self.blobs[:3] if self.batch_statistics else []

    def sample_param(self, index: int, rng: np.random.Generator) -> Array:
        low, high = [(-0.3, 0.3), (1.5, 3), (2, 2), (0.4, 0.9), (-0.2, 0.2)][index]
        return rng.uniform(low, high, self.blobs[index].shape)

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        means, variances, weight = self.blobs[:3]
        return self.with_affine(ops.BatchNorm((means, variances, weight), self.eps, self.batch_statistics, self.decay))
