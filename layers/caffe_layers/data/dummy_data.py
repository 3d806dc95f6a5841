from collections.abc import Sequence

from caffe_core import Blob, Shape, fill
from caffe_core.fillers import check_filler
from caffe_layers import MANY, Case, Layer, register
from caffe_layers.data.input import for_each_top
from caffe_prototxt.errors import require
from caffe_prototxt.schema import FillerParameter, LayerParameter


@register
class DummyData(Layer):
    """Blobs made by fillers: anew on each pass, or only at first if the filler is constant."""

    bottoms, tops = (0, 0), (1, MANY)
    on_host = True
    cases = (
        Case("shape { dim: 2 dim: 3 } data_filler { type: 'gaussian' } data_filler { value: 2 }", [], tops=2),
        Case("num: 2 channels: 3 height: 4 width: 5", []),
    )

    def setup(self, bottom: Sequence[Shape]) -> None:
        param, tops = self.spec.dummy_data_param, len(self.spec.top)
        legacy = {name: getattr(param, name) for name in ("num", "channels", "height", "width")}
        if any(legacy.values()):
            require(not param.shape, "give shape or num, channels, height and width, not both")
            self.shapes = list(zip(*(for_each_top(dims, tops, name) for name, dims in legacy.items()), strict=True))
        else:
            self.shapes = for_each_top([tuple(shape.dim) for shape in param.shape], tops, "the shape")
        self.top_fillers = for_each_top(param.data_filler or [FillerParameter()], tops, "data_filler")
        for filler in self.top_fillers:
            check_filler(filler)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return self.shapes

    def attach(self, top: Sequence[Blob]) -> None:
        self.fill_tops(top, constants=True)

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.fill_tops(top, constants=False)

    def fill_tops(self, top: Sequence[Blob], constants: bool) -> None:
        for blob, filler in zip(top, self.top_fillers, strict=True):
            if (filler.type == "constant") == constants:
                fill(blob, filler)

    def hold(self, index: int) -> None:
        """Stop refilling this top on each pass, so that it keeps the values that the caller writes."""
        self.top_fillers[index] = FillerParameter()

    def likely_shapes(self) -> list[Shape | None]:
        self.setup([])
        return [*self.shapes]

    @classmethod
    def set_batch_size(cls, spec: LayerParameter, size: int) -> None:
        param = spec.dummy_data_param
        param.num[:] = [size] * len(param.num)
        for shape in param.shape:
            if shape.dim:
                shape.dim[0] = size
