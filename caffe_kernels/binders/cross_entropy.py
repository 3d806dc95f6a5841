"""Softmax with its loss, and Accuracy. Both add up a number for each label."""

import math
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import CrossEntropy, Hits
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Relay, as_rows


class _Tallying(Binder):
    op: CrossEntropy | Hits

    @classmethod
    def wants_narrow(cls, op: CrossEntropy | Hits) -> bool:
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
        self.guesses = jobs.Guesses(classes, scores, labels, math.nan if op.ignored is None else op.ignored)
        self.divisor, parts = self.allocate(1), context.backend.parts(rows, 1)
        tallies, note = context.memory.scratch(parts, jobs.TALLY), op.note.view("data", context.device)
        return [
            taking,
            self.launch(jobs.TallyLosses(rows, 1, parts, self.guesses, top_k, tallies)),
            self.launch(jobs.TotalLoss(parts, 1, 1, tallies, classes, divisor or 0, self.divisor, note, self.y)),
        ]


class HitsBinder(_Tallying):
    name = "accuracy"
    op: Hits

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

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        if (diff := dx[0]) is None:
            return []
        return [self.launch(jobs.LossGradient(*as_rows(diff), self.guesses, self.divisor, dy, diff))]
