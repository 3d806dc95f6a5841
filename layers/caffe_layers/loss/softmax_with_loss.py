from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, caffe_div, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, register
from caffe_layers.loss.classification import Classification, fixed_divisor, ignored_label, loss_divisor
from caffe_layers.normalization.softmax import softmax_terms
from caffe_prototxt.errors import require
from caffe_prototxt.schema import LossParameter

_FLT_MIN = float(np.finfo(np.float32).tiny)


@register
class SoftmaxWithLoss(Classification):
    """The mean of −log softmax(x)[label]. A second top holds the probabilities.

    With SegNet's `weight_by_label_freqs`, each term is multiplied by its label's `class_weighting`.
    """

    tops = (1, 2)
    is_loss = True
    param_field = "loss_param"
    cases = (
        Case("", [(6, 5), (6,)]),
        Case("ignore_label: 1", [(2, 4, 3, 5), (2, 3, 5)], tops=2),
        Case("weight_by_label_freqs: true class_weighting: [0.5, 2, 3]", [(2, 3, 4), (2, 4)]),
        Case("softmax_param { axis: 2 } loss_param { normalization: BATCH_SIZE }", [(2, 3, 4, 2), (2, 3, 2)]),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        self.axis, self.ignored = self.spec.softmax_param.axis, ignored_label(self.spec.loss_param)
        if self.spec.loss_param.weight_by_label_freqs:
            self.state.append(Blob((len(self.spec.loss_param.class_weighting),), self.dtype))
            self.state[1].mutable_cpu_data()[:] = self.spec.loss_param.class_weighting

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        classes = self.around_classes(bottom[0])[1]
        for weights in self.state[1:]:
            require(weights.count == classes, f"there are {classes} classes and {weights.count} class_weighting values")
        return [*super().reshape(bottom), bottom[0]]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        xp = self.xp
        exps, totals = softmax_terms(self.scores(bottom), 1)
        labels, valid = self.labels(bottom)
        likelihoods = xp.maximum(exps.take(self.label_indices(labels, exps.shape[1])) / totals, _FLT_MIN)
        losses = xp.where(valid, -xp.log(likelihoods) * self.class_weights(labels), 0)
        self.set_data(top[0], losses.sum() / self.divisor(valid))
        if len(top) > 1:
            caffe_div(exps, totals, self.mutable_data(top[1]).reshape(exps.shape))

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        scores = self.scores(bottom)
        dx, totals = softmax_terms(scores, 1, out=self.mutable_diff(bottom[0]).reshape(scores.shape))
        labels, valid = self.labels(bottom)
        weights = (self.class_weights(labels) * self.diff(top[0]) / self.divisor(valid)).astype(self.dtype)
        dx.reshape(-1)[self.label_indices(labels, dx.shape[1])] -= totals
        self.set_diff(bottom[0], self.xp.where(valid, dx * (weights / totals), 0))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if len(self.spec.top) > 1 or len(self.state) > 1 or canonical_axis(self.axis, bottom[0]) != 1:
            return None
        outer, _, inner = self.around_classes(bottom[0])
        divisor = fixed_divisor(self.spec.loss_param, (outer, inner), LossParameter.VALID)
        return ops.CrossEntropy(self.ignored, divisor, self.state[0])

    def class_weights(self, labels: Array) -> Array:
        return self.data(self.state[1]).take(labels) if len(self.state) > 1 else 1

    def divisor(self, valid: Array) -> Array:
        return loss_divisor(self.spec.loss_param, valid, LossParameter.VALID)
