from collections.abc import Iterable, Sequence

from caffe_core import Array, Shape, ops
from caffe_layers import Case, Layer, around_axis, register
from caffe_layers.shape.rearranging import Rearranging
from caffe_prototxt.errors import require, shape_text

_MAX_GROUPS = 4  # With more, the GPU's transpose uses square tiles, which one pixel would leave nearly empty.


@register
class ShuffleChannel(Rearranging):
    """Cuts the channels into `group` groups and interleaves them."""

    cases = (Case("group: 3", [(2, 12, 4, 3)]),)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        group, shape = self.spec.shuffle_channel_param.group, bottom[0]
        fits = group > 0 and len(shape) > 1 and shape[1] % group == 0
        require(fits, f"group {group} must divide the channels of {shape_text(shape)}")
        return [shape]

    def view_pairs(self, x: Array, y: Array) -> Iterable[tuple[Array, Array]]:
        """On the CPU, a pair for each group, which keeps NumPy's inner loop long when the channels are last."""
        group = self.spec.shuffle_channel_param.group
        outer, _, inner = around_axis(x.shape, self.channel_axis % x.ndim)
        x, y = x.reshape(outer, group, -1, inner), y.reshape(outer, -1, group, inner)
        return [(x.swapaxes(1, 2), y)] if self.device.is_gpu else [(x[:, g], y[:, :, g]) for g in range(group)]

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return self.with_channels_last()

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        group = self.spec.shuffle_channel_param.group
        return ops.Transpose(group, bottom[0][1] // group, in_pixels=True) if group <= _MAX_GROUPS else None
