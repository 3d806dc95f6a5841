"""SoftmaxWithLoss and Accuracy. Both work out a number for each label, and give the mean of those."""

import math
from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, Storage, Traits, as_rows, binds


@binds(ops.CrossEntropy, ops.Accuracy)
class CrossEntropyBinder(Binder):
    """Backward reads its own copies of the probabilities and the labels, so it needs no bottom saved."""

    op: ops.CrossEntropy | ops.Accuracy

    @classmethod
    def traits(cls, op: ops.CrossEntropy | ops.Accuracy) -> Traits:
        return Traits(storage=Storage.FULL)

    def forward(self) -> list[Launch]:
        scores = self.x[0]
        if isinstance(self.op, ops.Accuracy):
            self.name = "accuracy"
            return self.mean_over_labels(scores, top_k=self.op.top_k)
        self.name, probabilities = "softmax loss", self.context.allocate_for_backward(scores.size)
        softmax = self.launch(jobs.Softmax(*as_rows(scores), scores, probabilities))
        return [softmax, *self.mean_over_labels(probabilities, fixed_divisor=self.op.divisor or 0)]

    def mean_over_labels(self, scores: Array, top_k: int = 0, fixed_divisor: float = 0) -> list[Launch]:
        """A `top_k` of 0 asks for the loss. A `fixed_divisor` of 0 divides by the number of labels that count."""
        context, op, bottom = self.context, self.op, self.x[1]
        (rows, classes), labels = as_rows(self.x[0]), context.allocate_for_backward(bottom.size)
        if bottom.ndim > 2 and bottom.shape[-1] > 1:
            # The labels have no channel axis, so channels-last has moved a spatial one, which must go back.
            area = math.prod(bottom.shape[1:-1])
            copy_labels = self.launch(jobs.Transpose(len(bottom), area, bottom.shape[-1], bottom, labels))
        else:
            copy_labels = movement.copy(context.backend, bottom, labels)
        self.predictions = jobs.Predictions(classes, scores, labels, math.nan if op.ignored is None else op.ignored)
        self.divisor, parts = context.allocate_for_backward(1), context.backend.parts(rows, channels=1)
        partials = context.memory.scratch(parts, jobs.PARTIAL_LOSS_SIZE)
        bad_index = op.bad_index.view("data", context.device)
        return [  # Both jobs see one channel, and the second adds all the partial sums up in one part.
            copy_labels,
            self.launch(jobs.PartialLosses(rows, 1, parts, self.predictions, top_k, partials)),
            self.launch(jobs.TotalLoss(parts, 1, 1, partials, classes, fixed_divisor, self.divisor, bad_index, self.y)),
        ]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        if (diff := dx[0]) is None:
            return []
        return [self.launch(jobs.LossGradient(*as_rows(diff), self.predictions, self.divisor, dy, diff))]
