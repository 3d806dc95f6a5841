"""A Fusion: a convolution or InnerProduct, BatchNorm, Scale, a sum and an activation, or any of them.

Everything after the convolution becomes its epilogue. Without a convolution, one pass applies the epilogue.
"""

import itertools
from collections.abc import Sequence

from caffe_core import Array, ops
from caffe_kernels import jobs
from caffe_kernels.backend import Context, Convolver, FusesBiasGradient, Launch
from caffe_kernels.binders.base import (
    BackwardFusion,
    Binder,
    Layout,
    SavedForBackward,
    Storage,
    Traits,
    as_elementwise_rows,
    as_rows,
    binds,
    has_same_address,
)
from caffe_kernels.binders.linear import bind_linear
from caffe_kernels.jobs import ABSENT, Epilogue
from caffe_kernels.sizes import pixel_step


@binds(ops.Fusion)
class FusionBinder(Binder):
    """If backward may follow, the planner fuses neither BatchNorm nor Scale into a convolution, and PReLU is alone."""

    op: ops.Fusion

    def __init__(self, context: Context, op: ops.Fusion, x: Sequence[Array], y: Array) -> None:
        super().__init__(context, op, x, y)
        is_elementwise = self.traits(op).layout is None
        self.rows, self.channels = as_elementwise_rows(y) if is_elementwise and y.flags.c_contiguous else as_rows(y)
        self.y_step = self.channels if y.flags.c_contiguous else pixel_step(y)
        self.uses_batch_statistics = bool(op.batch_norm and op.batch_norm.batch_statistics)
        self.name = "batch norm" if self.uses_batch_statistics else "pointwise"
        self.linear = op.linear and bind_linear(context, op.linear, x[0], y)
        self.weights = op.linear.weights if op.linear else None
        self.bias = op.linear.bias if op.linear else None
        self.gamma, self.beta = (op.affine.scale, op.affine.shift) if op.affine else (None, None)
        self.slopes = op.activation.slopes if op.activation else None
        self.inv_std = ABSENT

    @classmethod
    def traits(cls, op: ops.Fusion) -> Traits:
        ends_in_relu = op.activation == ops.Activation() and bool(op.linear or op.add) and not _adds_last(op)
        if isinstance(op.linear, ops.Gemm):
            return Traits(Layout.NCHW, ends_in_relu=ends_in_relu)
        if op.linear:
            is_strided = not op.add and op.linear.groups == 1
            return Traits(
                storage=Storage.REDUCED, strided_top=is_strided, fuses_backward=True, ends_in_relu=ends_in_relu
            )
        by_channel = op.batch_norm or op.affine or (op.activation and op.activation.slopes)
        return Traits(Layout.CHANNELS_LAST if by_channel else None, strided_top=not op.add, ends_in_relu=ends_in_relu)

    @classmethod
    def saved_for_backward(cls, op: ops.Fusion, fused: BackwardFusion) -> SavedForBackward:
        if _adds_last(op):
            return SavedForBackward(bottoms=1)
        # The activation's derivative needs the sign of y. If x is read anyway and nothing was added, x gives that.
        reads_x = bool(op.batch_norm or (op.affine and op.affine.scale) or (op.activation and op.activation.slopes))
        reads_y = bool(op.activation and not fused.top_diff_is_masked and (op.add or not reads_x))
        return SavedForBackward(bottoms=reads_x or bool(op.linear), tops=reads_y)

    def forward(self) -> list[Launch]:
        launches = self.make_epilogue()
        if not self.linear:
            job = jobs.ApplyEpilogue(self.rows, self.channels, self.x[0], self.epilogue, self.y, self.y_step)
            return [*launches, self.launch(job)]
        packing, convolution = self.linear.forward(self.epilogue)
        self.prepare += packing
        self.name = self.linear.name
        return launches + convolution

    def make_epilogue(self) -> list[Launch]:
        """Set `self.epilogue`, and return what each pass must run to bring its coefficients up to date."""
        op, launches = self.op, list[Launch]()
        activation = op.activation or ops.Activation(slope=1)
        self.epilogue = Epilogue(
            shift=self.context.data(self.bias),
            addend=self.x[-1] if op.add else ABSENT,
            slope=activation.slope,
            slopes=self.context.data(self.slopes),
            ceiling=activation.ceiling,
            adds_last=_adds_last(op),
        )
        if op.batch_norm or op.affine:
            (launches if self.uses_batch_statistics else self.prepare).extend(self.fold_coefficients())
        return launches

    def fold_coefficients(self) -> list[Launch]:
        """Fold the bias, BatchNorm and Scale into one scale and one shift for each channel."""
        context, norm, bias = self.context, self.op.batch_norm, self.epilogue.shift
        centre, scale, shift, self.inv_std = (context.memory.keep(self.channels) for _ in range(4))
        self.epilogue = self.epilogue._replace(centre=ABSENT if self.linear else centre, scale=scale, shift=shift)
        statistics, launches = jobs.Statistics(), []
        if norm:
            means, variances, weight = (blob.view("data", context.device) for blob in norm.sums)
            statistics = jobs.Statistics(means, variances, weight, norm.eps, norm.decay)
        if self.uses_batch_statistics:
            moments = jobs.Moments(self.rows, self.channels, self.x[0], self.partial_sums())
            statistics, launches = statistics._replace(moments=moments), [self.launch(moments)]
        gamma, beta = context.data(self.gamma), context.data(self.beta)
        job = jobs.Coefficients(self.channels, bias, statistics, gamma, beta, self.epilogue, self.inv_std)
        return [*launches, self.launch(job)]

    def backward(self, dy: Array, dx: Sequence[Array | None], fused: BackwardFusion) -> list[Launch]:
        """The gradient before the activation is the addend's diff too. It is stored only if something needs that."""
        saved = self.saved_for_backward(self.op, fused)
        epilogue = self.epilogue._replace(addend=ABSENT, slope=1 if fused.top_diff_is_masked else self.epilogue.slope)
        x = self.x[0] if saved.bottoms and not self.linear else ABSENT
        activation = jobs.ActivationBackward(dy, self.y if saved.tops else ABSENT, self.y_step, x, epilogue)
        stored = dx[-1] if self.op.add and dx[-1] is not None and not has_same_address(dx[-1], dy) else None
        if self.linear:
            return self.linear_backward(self.linear, activation, stored, dx[0], fused)
        launches, (mean_term, variance_term) = self.channel_gradients(activation, stored)
        if stored is not None:
            activation = activation._replace(dy=stored, y_step=self.channels, epilogue=epilogue._replace(slope=1))
        if dx[0] is not None:
            job = jobs.InputGradient(self.rows, self.channels, activation, mean_term, variance_term, dx[0])
            launches.append(self.launch(job))
        return launches

    def linear_backward(
        self, linear: Convolver, activation: jobs.ActivationBackward, stored: Array, dx: Array, fused: BackwardFusion
    ) -> list[Launch]:
        dy: Array = activation.dy
        is_readable = dy.flags.c_contiguous or self.context.device.is_gpu  # The CPU's kernels need a dense dy.
        if stored is None and (activation.epilogue.slope != 1 or not is_readable):
            stored = self.context.memory.scratch(*dy.shape, dtype=dy.dtype)
        gradient, launches = self.context.diff(self.weights), list[Launch]()
        if stored is None and gradient is not None and isinstance(linear, FusesBiasGradient):
            weight_gradient = linear.weight_and_bias_gradients(dy, gradient, self.context.diff(self.bias))
        else:
            launches, _ = self.channel_gradients(activation, stored)
            dy = dy if stored is None else stored
            weight_gradient = [] if gradient is None else linear.weight_gradient(dy, gradient)
        if dx is not None:
            epilogue = Epilogue(addend=fused.addend, mask=self.x[0] if fused.masks_bottom_diff else ABSENT)
            launches += itertools.chain(*linear.data_gradient(dy, dx, epilogue))
        return launches + weight_gradient

    def channel_gradients(self, activation: jobs.ActivationBackward, stored: Array) -> tuple[list[Launch], list[Array]]:
        """The launches that write `stored` and the diffs of the parameters that have a value for each channel.

        They also fill the two arrays returned: the terms of dx that pass through the batch's mean and variance.
        """
        context, needs_terms = self.context, self.uses_batch_statistics
        gamma_diff, beta_diff = context.diff(self.gamma or self.slopes), context.diff(self.beta or self.bias)
        terms = [context.memory.scratch(self.channels) if needs_terms else ABSENT for _ in range(2)]
        needs_sums = needs_terms or gamma_diff is not None or beta_diff is not None
        sums, launches = self.partial_sums() if needs_sums else jobs.Sums(), []
        if needs_sums or stored is not None:
            launches.append(self.launch(jobs.ActivationGradient(self.rows, self.channels, activation, stored, sums)))
        if needs_sums:
            job = jobs.ChannelGradients(self.rows, self.channels, sums, self.inv_std, gamma_diff, beta_diff, *terms)
            launches.append(self.launch(job))
        return launches, terms

    def partial_sums(self) -> jobs.Sums:
        parts = self.context.backend.parts(self.rows, self.channels)
        return jobs.Sums(parts, self.context.memory.scratch(parts, 2, self.channels))


def _adds_last(op: ops.Fusion) -> bool:
    return bool(op.add and op.add.after_activation)
