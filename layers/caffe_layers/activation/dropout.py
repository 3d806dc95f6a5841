from collections.abc import Iterator, Sequence

from caffe_core import Array, Blob, Shape, ops
from caffe_layers import Case, Layer, register
from caffe_layers.activation.neuron import Neuron
from caffe_layers.random_layer import RandomLayer
from caffe_prototxt.errors import require


@register
class Dropout(RandomLayer, Neuron):
    """In TRAIN, zeroes a random share of the elements and scales the rest up to make up for them.

    Without `scale_train`, TEST scales down instead. With `sample_weights_test`, TEST drops elements too.
    """

    cases = (
        Case("dropout_ratio: 0.3"),
        Case(bottoms=[(3, 40)]),
        Case(phase="TEST"),
        Case("scale_train: false"),
        Case("scale_train: false", phase="TEST"),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.dropout_param
        ratio = param.dropout_ratio
        require(0 <= ratio < 1, f"dropout_ratio must be at least 0 and below 1, not {ratio:g}")
        self.threshold = int(ratio * 2**32)
        if self.training or param.sample_weights_test:
            self.scale = 1 / (1 - ratio) if param.scale_train else 1
            self.add_counter(param.random_seed)
        else:
            self.scale = 1 if param.scale_train else 1 - ratio

    def recompute(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        Neuron.forward(self, bottom, top)

    def value(self, x: Array) -> Array:
        return x * self.slope(x, x)

    def slope(self, x: Array, y: Array) -> Array:
        return (self.bits(x.shape) >= self.threshold if self.state else 1) * self.dtype.type(self.scale)

    def in_pieces(self, *arrays: Array) -> Iterator[list[Array]]:
        """An element's random number depends on its index, so the arrays are not split."""
        yield list(arrays)

    def in_channels_last(self, bottom: Sequence[Shape]) -> Layer | None:
        return None  # The mask's random numbers are indexed in NCHW order.

    def op(self, bottom: Sequence[Shape]) -> ops.Op | None:
        if self.state:
            return ops.Dropout(self.state[0], self.threshold, self.scale)
        return ops.Alias() if self.scale == 1 else self.formula()
