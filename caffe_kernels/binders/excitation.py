"""The last step of a squeeze-and-excitation block, which scales each channel of each image."""

from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import BackwardFusion, Binder, SavedForBackward, as_rows, binds
from caffe_kernels.jobs import ABSENT


@binds(ops.Excitation)
class ExcitationBinder(Binder):
    name = "excitation"
    required_jobs = (jobs.Excitation, jobs.FactorGradient)
    op: ops.Excitation

    @classmethod
    def saved_for_backward(cls, op: ops.Excitation, fused: BackwardFusion) -> SavedForBackward:
        return SavedForBackward(bottoms=2)

    def forward(self) -> list[Launch]:
        factors, x = self.x[self.op.factors], self.x[1 - self.op.factors]
        (rows, channels), addend = as_rows(self.y), self.x[2] if len(self.x) > 2 else ABSENT
        self.job = jobs.Excitation(rows, channels, rows // len(self.y), factors, x, addend, self.y)
        return [self.launch(self.job)]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        d_factors, d_scaled, job = dx[self.op.factors], dx[1 - self.op.factors], self.job
        launches = [movement.copy(self.context.backend, dy, d_addend) for d_addend in dx[2:] if d_addend is not None]
        if d_scaled is not None:
            launches.append(self.launch(job._replace(x=dy, addend=ABSENT, y=d_scaled)))
        if d_factors is not None:
            launches.append(self.launch(jobs.FactorGradient(len(dy), job.channels, job.area, job.x, dy, d_factors)))
        return launches
