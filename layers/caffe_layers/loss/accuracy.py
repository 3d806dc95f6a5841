from collections.abc import Sequence

from caffe_core import Blob, Shape, ops
from caffe_core.blob import canonical_axis
from caffe_layers import Case, register
from caffe_layers.loss.classification import Classification, ignored_label
from caffe_prototxt.errors import require


@register
class Accuracy(Classification):
    """The share of labels among the `top_k` scores, where a tie is a miss. A second top has it by class."""

    tops = (1, 2)
    graded_bottoms = 0
    cases = (Case("", [(20, 5), (20,)]), Case("top_k: 2 ignore_label: 1", [(4, 5, 3), (4, 3)], tops=2))

    def setup(self, bottom: Sequence[Shape]) -> None:
        super().setup(bottom)
        param = self.spec.accuracy_param
        self.axis, self.ignored, self.top_k = param.axis, ignored_label(param), param.top_k

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        classes = self.around_classes(bottom[0])[1]
        require(self.top_k <= classes, f"top_k is {self.top_k}, but there are only {classes} classes")
        return [*super().reshape(bottom), (classes,)]

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        xp, scores = self.xp, self.scores(bottom)
        labels, valid = self.labels(bottom)
        lower = (scores < xp.take_along_axis(scores, labels, 1)).sum(axis=1, keepdims=True)
        hits = valid & (scores.shape[1] - lower <= self.top_k)
        self.set_data(top[0], hits.sum() / xp.maximum(valid.sum(), 1))
        if len(top) > 1:
            members = self.one_hot(labels, scores) & valid
            self.set_data(top[1], (members & hits).sum(axis=(0, 2)) / xp.maximum(members.sum(axis=(0, 2)), 1))

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        is_usual = len(self.spec.top) == 1 and self.top_k and canonical_axis(self.axis, bottom[0]) == 1
        return ops.Accuracy(self.top_k, self.ignored, self.state[0]) if is_usual else None
