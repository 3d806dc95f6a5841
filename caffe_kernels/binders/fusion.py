"""A Chain: a product, BatchNorm, Scale, a sum and an activation, or any of them, in few passes over memory."""

import itertools
from collections.abc import Sequence

from caffe_core import Array
from caffe_core.ops import Activation, Conv, Fusion, Gemm
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Convolver, Launch, SumsBias
from caffe_kernels.binders.base import BackwardFusion, Binder, Layout, SavedForBackward, as_any_rows, as_rows, is_same
from caffe_kernels.binders.products import bind_product
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import pixel_step


class FusionBinder(Binder):
    """A product is followed by Normalize or Affine only where no backward pass needs the product itself.

    An activation with learned slopes is alone if a backward pass may follow.
    """

    op: Fusion

    def __init__(self, context: Context, op: Fusion, x: Sequence[Array], y: Array) -> None:
        super().__init__(context, op, x, y)
        self.rows, self.channels = as_any_rows(y) if self.layout(op) is None and y.flags.c_contiguous else as_rows(y)
        self.y_step = self.channels if y.flags.c_contiguous else pixel_step(y)
        self.measures = bool(op.batch_norm and op.batch_norm.batch_statistics)
        self.product = op.product and bind_product(context, op.product, x[0], y)
        self.name = "batch norm" if self.measures else "pointwise"
        self.weights = op.product.weights if op.product else None
        self.bias = op.product.bias if op.product else None
        self.gamma, self.beta = (op.affine.scale, op.affine.shift) if op.affine else (None, None)
        self.slopes = op.activation.slopes if op.activation else None
        self.inv_std = ABSENT

    @classmethod
    def layout(cls, op: Fusion) -> Layout | None:
        if isinstance(op.product, Gemm):
            return Layout.NCHW
        return (
            Layout.CHANNELS_LAST
            if op.product or op.batch_norm or op.affine or (op.activation and op.activation.slopes)
            else None
        )

    @classmethod
    def wants_narrow(cls, op: Fusion) -> bool | None:
        return isinstance(op.product, Conv) or None

    @classmethod
    def saved_for_backward(cls, op: Fusion, fused: BackwardFusion) -> SavedForBackward:
        if _adds_last(op):
            return SavedForBackward(bottoms=1)
        # Where x is being read anyway and there is no addend, it decides the activation's sign.
        gates_by_x = bool(op.batch_norm or (op.affine and op.affine.scale) or (op.activation and op.activation.slopes))
        gates_by_y = bool(op.activation and not fused.is_masked and (op.add or not gates_by_x))
        return SavedForBackward(bottoms=gates_by_x or bool(op.product), tops=gates_by_y)

    @classmethod
    def can_space_pixels(cls, op: Fusion) -> bool:
        ungrouped = isinstance(op.product, Conv) and op.product.groups == 1
        return not op.add and (ungrouped or not op.product)

    @classmethod
    def takes_inflow(cls, op: Fusion) -> bool:
        return isinstance(op.product, Conv)

    @classmethod
    def prefers_masked(cls, op: Fusion) -> bool:
        return op.activation == Activation() and bool(op.product or op.add) and not _adds_last(op)

    def forward(self) -> list[Launch]:
        launches = self.fill_epilogue()
        if self.product:
            packing, product = self.product.forward(self.epilogue)
            self.prepare += packing
            self.name = self.product.name
            return launches + product
        return [
            *launches,
            self.launch(jobs.ApplyEpilogue(self.rows, self.channels, self.x[0], self.epilogue, self.y, self.y_step)),
        ]

    def fill_epilogue(self) -> list[Launch]:
        """Make the epilogue, and return what each pass must run to bring it up to date."""
        op, launches = self.op, list[Launch]()
        activation = op.activation or Activation(slope=1)
        self.epilogue = Epilogue(
            shift=self.context.data(self.bias),
            addend=self.x[-1] if op.add else ABSENT,
            slope=activation.slope,
            slopes=self.context.data(self.slopes),
            ceiling=activation.ceiling,
            adds_last=_adds_last(op),
        )
        if op.batch_norm or op.affine:
            (launches if self.measures else self.prepare).extend(self.coefficients())
        return launches

    def coefficients(self) -> list[Launch]:
        """Col2im the bias, BatchNorm and Scale into the epilogue."""
        context, normalize, bias = self.context, self.op.batch_norm, self.epilogue.shift
        centre, scale, shift, self.inv_std = (context.memory.keep(self.channels) for _ in range(4))
        self.epilogue = self.epilogue._replace(centre=ABSENT if self.product else centre, scale=scale, shift=shift)
        statistics, launches = jobs.Statistics(), []
        if normalize:
            means, variances, weight = (blob.view("data", context.device) for blob in normalize.sums)
            statistics = jobs.Statistics(means, variances, weight, normalize.eps, normalize.decay)
        if self.measures:
            statistics = statistics._replace(moments=jobs.Moments(self.rows, self.channels, self.x[0], self.sums()))
            launches.append(self.launch(statistics.moments))
        gamma, beta = context.data(self.gamma), context.data(self.beta)
        job = jobs.Coefficients(self.channels, bias, statistics, gamma, beta, self.epilogue, self.inv_std)
        return [*launches, self.launch(job)]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        op, saved_for_backward = self.op, self.saved_for_backward(self.op, fused)
        epilogue = self.epilogue._replace(addend=ABSENT, slope=1 if fused.is_masked else self.epilogue.slope)
        x = self.x[0] if saved_for_backward.bottoms and not self.product else ABSENT
        gate = jobs.ActivationBackward(dy, self.y if saved_for_backward.tops else ABSENT, self.y_step, x, epilogue)
        gated = dx[-1] if op.add and dx[-1] is not None and not is_same(dx[-1], dy) else None
        if self.product:
            return self.product_backward(self.product, gate, gated, dx[0], fused)
        launches, through = self.channel_gradients(gate, gated)
        if gated is not None:
            gate = gate._replace(dy=gated, y_step=self.channels, epilogue=epilogue._replace(slope=1))
        if dx[0] is not None:
            launches.append(self.launch(jobs.InputGradient(self.rows, self.channels, gate, *through, dx[0])))
        return launches

    def product_backward(
        self, product: Convolver, gate: jobs.ActivationBackward, gated: Array, dx: Array, fused: BackwardFusion
    ) -> list[Launch]:
        dy: Array = gate.dy
        if gated is None and (gate.epilogue.slope != 1 or not (dy.flags.c_contiguous or self.context.device.is_gpu)):
            gated = self.context.memory.scratch(*dy.shape, dtype=dy.dtype)
        gradient, launches = self.context.diff(self.weights), list[Launch]()
        if gated is None and gradient is not None and isinstance(product, SumsBias):
            learning = product.weight_and_bias_gradients(dy, gradient, self.context.diff(self.bias))
        else:
            (launches, _), dy = self.channel_gradients(gate, gated), dy if gated is None else gated
            learning = [] if gradient is None else product.weight_gradient(dy, gradient)
        if dx is not None:
            inflow = Epilogue(addend=fused.addend, mask=self.x[0] if fused.masks else ABSENT)
            launches += itertools.chain(*product.data_gradient(dy, dx, inflow))
        return launches + learning

    def channel_gradients(
        self, gate: jobs.ActivationBackward, gated: Array
    ) -> tuple[list[Launch], tuple[Array, Array]]:
        """The launches that write `gated` and add up each channel, and what the batch's statistics pass back."""
        memory = self.context.memory
        gamma_diff, beta_diff = self.context.diff(self.gamma or self.slopes), self.context.diff(self.beta or self.bias)
        through = (memory.scratch(self.channels), memory.scratch(self.channels)) if self.measures else (None, None)
        needs_sums = self.measures or gamma_diff is not None or beta_diff is not None
        sums, launches = self.sums() if needs_sums else jobs.Sums(), []
        if needs_sums or gated is not None:
            launches.append(self.launch(jobs.ActivationGradient(self.rows, self.channels, gate, gated, sums)))
        if needs_sums:
            diffs = (self.inv_std, gamma_diff, beta_diff, *through)
            launches.append(self.launch(jobs.ChannelGradients(self.rows, self.channels, sums, *diffs)))
        return launches, through

    def sums(self) -> jobs.Sums:
        parts = self.context.backend.parts(self.rows, self.channels)
        return jobs.Sums(parts, self.context.memory.scratch(parts, 2, self.channels))


def _adds_last(op: Fusion) -> bool:
    return bool(op.add and op.add.is_last)
