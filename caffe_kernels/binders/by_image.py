"""Ops that differ from image to image, as a job for each. A larger batch of them is left to the plain layer."""

from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Excite, Region
from caffe_kernels import jobs
from caffe_kernels.backend import Launch
from caffe_kernels.binders import movement
from caffe_kernels.binders.base import Binder, Relay, Rereads, as_rows
from caffe_kernels.jobs import ABSENT, Epilogue

MOST_IMAGES = 32


class ExciteBinder(Binder):
    name = "excite"
    op: Excite

    @classmethod
    def accepts(cls, op: Excite) -> bool:
        return op.images <= MOST_IMAGES

    @classmethod
    def wants_narrow(cls, op: Excite) -> bool:
        return False  # An epilogue's scale is float32.

    @classmethod
    def rereads(cls, op: Excite, relay: Relay) -> Rereads:
        return Rereads(2)  # type: ignore[arg-type]  # the first two bottoms

    def forward(self) -> list[Launch]:
        return self.scaled(self.x[1 - self.op.factors], self.y, self.x[2] if len(self.x) > 2 else None)

    def backward(self, dy: Array, dx: Sequence[Array | None], relay: Relay) -> list[Launch]:
        d_factors, d_scaled = dx[self.op.factors], dx[1 - self.op.factors]
        launches = [movement.copy(self.context.backend, dy, each) for each in dx[2:] if each is not None]
        launches += [] if d_scaled is None else self.scaled(dy, d_scaled, None)
        return launches + ([] if d_factors is None else self.factors_gradient(dy, d_factors))

    def scaled(self, x: Array, y: Array, addend: Array | None) -> list[Launch]:
        (rows, channels), launches = as_rows(y[0]), []
        for image, factors in enumerate(self.x[self.op.factors]):
            epilogue = Epilogue(scale=factors, addend=ABSENT if addend is None else addend[image])
            launches.append(self.launch(jobs.Finish(rows, channels, x[image], epilogue, y[image], channels)))
        return launches

    def factors_gradient(self, dy: Array, gradient: Array) -> list[Launch]:
        (rows, channels), backend, memory = as_rows(dy[0]), self.context.backend, self.context.memory
        parts = backend.parts(rows, channels)
        sums = jobs.Sums(parts, memory.scratch(parts, 2, channels))
        launches = [movement.copy(backend, memory.keep(gradient.size), gradient)]  # Each image's is added to zeros.
        for image, x in enumerate(self.x[1 - self.op.factors]):
            gate = jobs.Gate(dy[image], ABSENT, channels, x, Epilogue())
            launches += [
                self.launch(jobs.GateGradient(rows, channels, gate, ABSENT, sums)),
                self.launch(jobs.ChannelGradients(rows, channels, sums, ABSENT, gradient[image], *[ABSENT] * 3)),
            ]
        return launches


class RegionBinder(Binder):
    name = "crop"
    op: Region

    @classmethod
    def accepts(cls, op: Region) -> bool:
        return op.images <= MOST_IMAGES

    def forward(self) -> list[Launch]:
        x, (_, height, width, channels) = self.x[0], self.y.shape
        start, line = (self.op.top * x.shape[2] + self.op.left) * channels, width * channels
        return [
            self.launch(jobs.Copy(height, line, source.reshape(-1)[start:], source[0].size, target, line))
            for source, target in zip(x, self.y, strict=True)
        ]
