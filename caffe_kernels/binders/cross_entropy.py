"""Softmax with its loss. The probabilities and the labels are kept for the backward pass."""

import math
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import CrossEntropy
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Relay, as_rows


class CrossEntropyBinder(Binder):
    name = "softmax loss"
    op: CrossEntropy

    @classmethod
    def wants_narrow(cls, op: CrossEntropy) -> bool:
        return False

    def forward(self) -> list[Launch]:
        context, op, (scores, given) = self.context, self.op, self.x
        allocate = context.memory.keep if context.backward else context.memory.scratch
        (rows, classes), probabilities, labels = as_rows(scores), allocate(scores.size), allocate(given.size)
        work: list[jobs.Job] = [jobs.Softmax(rows, classes, scores, probabilities)]
        if given.ndim > 2 and given.shape[-1] > 1:  # Their second axis was moved last, but holds no channels.
            taking = self.launch(
                jobs.Transpose(len(given), math.prod(given.shape[1:-1]), given.shape[-1], given, labels)
            )
        else:
            taking = movement.copy(context.backend, given, labels)
        self.guesses = jobs.Guesses(classes, probabilities, labels, math.nan if op.ignored is None else op.ignored)
        self.divisor, parts = allocate(1), context.backend.parts(rows, 1)
        tallies, note = context.memory.scratch(parts, jobs.TALLY), op.note.view("data", context.device)
        work.append(jobs.TallyLosses(rows, 1, parts, self.guesses, tallies))
        work.append(jobs.TotalLoss(parts, 1, 1, tallies, classes, op.divisor or 0, self.divisor, note, self.y))
        return [taking, *map(self.launch, work)]

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        if (diff := dx[0]) is None:
            return []
        return [self.launch(jobs.LossGradient(*as_rows(diff), self.guesses, self.divisor, dy, diff))]
