from collections.abc import Sequence

from caffe_core import Array, Blob, Shape
from caffe_layers import Case, Layer, register
from caffe_prototxt.errors import require, shape_text
from caffe_prototxt.schema import LayerParameter


@register
class MemoryData(Layer):
    """Batches of the arrays given to `Net.set_input_arrays`, in order, starting over at the end."""

    bottoms, tops = (0, 0), (2, 2)
    on_host = True
    cases = (Case("batch_size: 2 channels: 3 height: 4 width: 5", []),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        param = self.spec.memory_data_param
        self.batch_size, self.image = param.batch_size, (param.channels, param.height, param.width)
        require(self.batch_size and all(self.image), "batch_size, channels, height and width must all be given")
        self.arrays: Sequence[Array] = ()
        self.position = 0

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [(self.batch_size, *self.image), (self.batch_size,)]

    def set_arrays(self, images: Array, labels: Array) -> None:
        """The arrays are not copied, so later changes to them are seen."""
        fits = images.shape[1:] == self.image
        require(fits, f"the images are {shape_text(images.shape)}, not Nx{shape_text(self.image)}")
        require(labels.size == len(images), f"there are {len(images)} images and {labels.size} labels")
        whole = len(images) and len(images) % self.batch_size == 0
        require(whole, f"{len(images)} images do not make whole batches of {self.batch_size}")
        self.arrays, self.position = (images, labels.reshape(-1, 1, 1, 1)), 0

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        require(self.arrays, "it has no data: call set_input_arrays first")
        for blob, array in zip(top, self.arrays, strict=True):
            batch = array[self.position : self.position + self.batch_size]
            blob.reshape(*batch.shape)
            self.set_data(blob, batch)
        self.position = (self.position + self.batch_size) % len(self.arrays[0])

    def likely_shapes(self) -> list[Shape | None]:
        self.setup([])
        return [*self.reshape([])]

    @classmethod
    def set_batch_size(cls, spec: LayerParameter, size: int) -> None:
        spec.memory_data_param.batch_size = size
