import math
from collections.abc import Sequence

import numpy as np

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, register
from caffe_layers.random_layer import RandomLayer
from caffe_layers.vision.geometry import read_sizes, require_four_axes, require_output, require_paddable
from caffe_layers.vision.patches import Patches
from caffe_prototxt.errors import require, shape_text


@register
class Pooling(RandomLayer):
    """The maximum, the average or a random pick of each window. MAX can give its positions as a second top.

    STOCHASTIC picks in proportion to the values, and in TEST gives what it would pick on average.
    """

    tops = (1, 2)
    graded_tops = 1
    cases = (
        Case("kernel_size: 3 stride: 2", [(2, 20, 8, 9)]),
        Case("kernel_size: 3 pad: 1", [(2, 3, 5, 4)], tops=2),
        Case("pool: AVE kernel_size: 3 stride: 2 pad: 1", [(2, 20, 6, 7)]),
        Case("pool: AVE global_pooling: true", [(2, 70, 5, 4)]),
        Case("pool: AVE kernel_size: 3 stride: 2 pad: 1 ceil_mode: false avg_include_pad: false", [(2, 3, 6, 7)]),
        Case("kernel_size: 1 stride: 3", [(2, 3, 5, 6)]),
        Case("pool: STOCHASTIC kernel_size: 3 stride: 2", [(2, 3, 6, 7)]),
        Case("pool: STOCHASTIC kernel_size: 3 stride: 2", [(2, 3, 6, 7)], phase="TEST"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        self.pooling = param = self.spec.pooling_param
        require(len(self.spec.top) == 1 or param.pool == param.MAX, "only MAX pooling has a second top")
        self.stride, self.pad = self.sizes("stride", 1), self.sizes("pad", 0)
        self.rounds_up = param.ceil_mode and param.round_mode == param.CEIL
        if param.HasField("ceil_mode") and param.HasField("round_mode"):
            require(param.ceil_mode == (param.round_mode == param.CEIL), "ceil_mode and round_mode disagree")
        self.skips_pad = param.pool == param.AVE and any(self.pad) and not param.avg_include_pad
        if param.pool == param.STOCHASTIC:
            require(not any(self.pad), "STOCHASTIC pooling takes no pad")
            self.add_counter()
        if param.global_pooling:
            sized = param.kernel_size or param.kernel_h or param.kernel_w
            plain = not sized and (self.stride, self.pad) == ((1, 1), (0, 0))
            require(plain, "global_pooling takes no kernel size, stride or pad")
        else:
            self.kernel = self.sizes("kernel_size", None)
            fits = all(pad < size for pad, size in zip(self.pad, self.kernel, strict=True))
            require(fits, f"pad {shape_text(self.pad)} must be below the kernel size, {shape_text(self.kernel)}")

    def sizes(self, name: str, default: int | None) -> Shape:
        listed = [value for field, value in self.pooling.ListFields() if field.name == name]
        return read_sizes(self.pooling, name, listed, 2, default)

    def window(self, shape: Shape) -> ops.Window:
        return ops.Window(shape[2:] if self.pooling.global_pooling else self.kernel, self.stride, self.pad, (1, 1))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape = bottom[0]
        require_four_axes(shape)
        window = self.window(shape)
        rounded = math.ceil if self.rounds_up else math.floor

        def pooled(size: int, kernel: int, stride: int, pad: int) -> int:
            count = rounded((size + 2 * pad - kernel) / stride) + 1
            # Caffe drops a last window that starts past the input, but only if either axis is padded.
            return count - 1 if any(self.pad) and (count - 1) * stride >= size + pad else count

        outputs = tuple(map(pooled, shape[2:], window.kernel, window.stride, window.pad))
        require_paddable(shape[2:], outputs, window)
        return [shape[:2] + require_output(outputs, shape[2:], window)] * 2

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        xp, x, patches = self.xp, self.data(bottom[0]), self.patches(bottom[0], top[0])
        if self.pooling.pool == self.pooling.AVE:
            self.set_data(top[0], patches.gather(x).sum(axis=0) / self.areas(patches))
        elif self.pooling.pool == self.pooling.STOCHASTIC:
            values = patches.gather(x)
            self.set_data(top[0], (values * self.stochastic_weights(values)).sum(axis=0))
        else:
            rows, columns = self.window_starts(patches)
            inside = (rows < x.shape[2]) & (columns < x.shape[3])
            starts = (rows * x.shape[3] + columns).astype(np.int32)
            taps = xp.arange(patches.taps, dtype=np.int32)
            offsets = taps // patches.window.kernel[1] * x.shape[3] + taps % patches.window.kernel[1]
            for planes, maxima, *positions in self.by_planes(x, *map(self.mutable_data, top)):
                values = patches.gather(planes, -math.inf)
                maxima[...] = xp.where(inside, values.max(axis=0), 0)
                if positions:
                    positions[0][...] = xp.where(inside, offsets.take(self.argmax(values, patches)) + starts, -1)

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        x, dy, patches = self.data(bottom[0]), self.diff(top[0]), self.patches(bottom[0], top[0])
        if self.pooling.pool == self.pooling.MAX:
            for planes, gradient, dx in self.by_planes(x, dy, self.mutable_diff(bottom[0])):
                chosen = self.argmax(patches.gather(planes, -math.inf), patches)
                dx[...] = patches.spread(self.xp.where(self.taps(patches.taps) == chosen, gradient, 0))
            return
        if self.pooling.pool == self.pooling.AVE:
            terms = self.xp.broadcast_to(dy / self.areas(patches), (patches.taps, *dy.shape))
        elif self.training:
            terms = dy * self.stochastic_weights(patches.gather(x))
        else:
            values = patches.gather(x)
            terms = dy * (2 * values - self.data(top[0])) * self.inverse_total(values)
        self.set_diff(bottom[0], patches.spread(terms))

    def argmax(self, values: Array, patches: Patches) -> Array:
        """The tap of each window's last NaN, or else of its first maximum that is not padding."""
        taps, last = self.taps(patches.taps), patches.taps - 1
        is_inside = patches.gather(self.xp.ones((1, 1, *patches.inputs), bool))
        maxima = values.max(axis=0)
        first_maximum = last - (((values == maxima) & is_inside) * (last - taps)).max(axis=0)
        return self.xp.where(np.isnan(maxima), (np.isnan(values) * taps).max(axis=0), first_maximum)

    def taps(self, count: int) -> Array:
        """The tap numbers, on the first of five axes. A `max` over masked numbers is much faster than `argmax`."""
        return self.xp.arange(count, dtype=np.min_scalar_type(count)).reshape(-1, 1, 1, 1, 1)

    def stochastic_weights(self, values: Array) -> Array:
        """The weight of each value in STOCHASTIC's result: in TRAIN, 1 for the one that was drawn."""
        if not self.training:
            return values * self.inverse_total(values)
        running = values.cumsum(axis=0)
        thresholds = running[-1] * (self.bits(values.shape[1:]) / 2**32)
        return self.taps(len(values)) == (running >= thresholds).argmax(axis=0)

    def inverse_total(self, values: Array) -> Array:
        total = values.sum(axis=0)
        return self.xp.where(total > 0, 1 / total, 0)

    def patches(self, bottom: Blob, top: Blob) -> Patches:
        return Patches(self.xp, self.window(bottom.shape), bottom.shape[2:], top.shape[2:])

    def window_starts(self, patches: Patches) -> tuple[Array, Array]:
        """Where the windows start: a column of rows, and a row of columns."""
        axes = zip(patches.outputs, self.stride, self.pad, strict=True)
        rows, columns = (self.xp.arange(count) * stride - pad for count, stride, pad in axes)
        return rows[:, None], columns

    def areas(self, patches: Patches) -> Array:
        """Each average's divisor. It counts the padding unless `skips_pad`, but never what lies beyond the padding."""
        counted = (0, 0) if self.skips_pad else self.pad
        axes = zip(self.window_starts(patches), patches.inputs, counted, patches.window.kernel, strict=True)
        heights, widths = (
            self.xp.maximum(self.xp.minimum(start + kernel, size + pad) - self.xp.maximum(start, -pad), 1)
            for start, size, pad, kernel in axes
        )
        return (heights * widths).astype(self.dtype)

    def sample_bottom(self, index: int, bottom: Sequence[Shape], rng: np.random.Generator) -> Array | None:
        return rng.uniform(0.1, 1, bottom[0]) if self.state else None

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if len(self.spec.top) > 1:
            positions_fit_float32 = math.prod(bottom[0][2:]) <= ops.Pool.MAX_AREA
            return ops.MaxPoolWithIndices(self.window(bottom[0]), average=False) if positions_fit_float32 else None
        average = self.pooling.pool == self.pooling.AVE
        return None if self.state or self.skips_pad else ops.Pool(self.window(bottom[0]), average)
