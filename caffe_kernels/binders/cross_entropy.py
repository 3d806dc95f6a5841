"""Softmax with its loss, and Accuracy. Both add up a number for each label."""

import math
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Accuracy, CrossEntropy
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, as_rows


class _Tallying(Binder):
    op: CrossEntropy | Accuracy

    @classmethod
    def wants_narrow(cls, op: CrossEntropy | Accuracy) -> bool:
        return False

    def allocate(self, size: int) -> Array:
        return (self.context.memory.keep if self.context.backward else self.context.memory.scratch)(size)

    def tally(self, scores: Array, top_k: int = 0, divisor: float | None = None) -> list[Launch]:
        context, op, given = self.context, self.op, self.x[1]
        (rows, classes), labels = as_rows(self.x[0]), self.allocate(given.size)
        if given.ndim > 2 and given.shape[-1] > 1:  # Their second axis was moved last, but holds no channels.
            area = math.prod(given.shape[1:-1])
            taking = self.launch(jobs.Transpose(len(given), area, given.shape[-1], given, labels))
        else:
            taking = movement.copy(context.backend, given, labels)
        self.predictions = jobs.Predictions(classes, scores, labels, math.nan if op.ignored is None else op.ignored)
        self.divisor, parts = self.allocate(1), context.backend.parts(rows, 1)
        partials, bad_index = (
            context.memory.scratch(parts, jobs.PARTIAL_LOSS_SIZE),
            op.bad_index.view("data", context.device),
        )
        return [
            taking,
            self.launch(jobs.PartialLosses(rows, 1, parts, self.predictions, top_k, partials)),
            self.launch(jobs.TotalLoss(parts, 1, 1, partials, classes, divisor or 0, self.divisor, bad_index, self.y)),
        ]


class AccuracyBinder(_Tallying):
    name = "accuracy"
    op: Accuracy

    def forward(self) -> list[Launch]:
        return self.tally(self.x[0], top_k=self.op.top_k)


class CrossEntropyBinder(_Tallying):
    """The probabilities and the labels are kept for the backward pass."""

    name = "softmax loss"
    op: CrossEntropy

    def forward(self) -> list[Launch]:
        scores, probabilities = self.x[0], self.allocate(self.x[0].size)
        softmax = self.launch(jobs.Softmax(*as_rows(scores), scores, probabilities))
        return [softmax, *self.tally(probabilities, divisor=self.op.divisor)]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        if (diff := dx[0]) is None:
            return []
        return [self.launch(jobs.LossGradient(*as_rows(diff), self.predictions, self.divisor, dy, diff))]
