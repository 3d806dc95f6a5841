from collections.abc import Sequence
from pathlib import Path

from caffe_core import Blob, Shape
from caffe_layers import Case, Layer, register, shapes_text
from caffe_prototxt.errors import located, require
from caffe_prototxt.files import replacing_hdf5
from caffe_prototxt.hdf5_files import append_rows, transaction
from caffe_prototxt.schema import LayerParameter
from caffe_prototxt.strings import as_path

_DATASETS = ("data", "label")


@register
class HDF5Output(Layer):
    """Appends each batch of its bottoms to the datasets `data` and `label` of a file."""

    bottoms, tops = (2, 2), (0, 0)
    on_host = True
    graded_bottoms = 0
    cases = (Case("file_name: 'FOLDER/out.h5'", [(2, 5, 4, 3), (2, 1)]),)

    def setup(self, bottom: Sequence[Shape]) -> None:
        require(self.spec.hdf5_output_param.file_name, "file_name is missing")
        self.path = Path(as_path(self.spec.hdf5_output_param.file_name)).absolute()
        self.row_shapes: list[Shape] | None = None  # known once a batch is in the file

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        same_batch = (*bottom[0], 1)[0] == (*bottom[1], 1)[0]
        require(same_batch, f"the bottoms must have the same batch size, but are {shapes_text(bottom)}")
        return []

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        self.reshape([blob.shape for blob in bottom])
        # Caffe stores four axes, whatever the bottom has.
        shapes = [blob.legacy_shape if blob.num_axes <= 4 else blob.shape for blob in bottom]
        batches = [blob.cpu_data().reshape(shape) for blob, shape in zip(bottom, shapes, strict=True)]
        rows, earlier = [shape[1:] for shape in shapes], self.row_shapes
        with located(self.path):
            if earlier:
                require(rows == earlier, f"it has rows of {shapes_text(earlier)}, not {shapes_text(rows)}")
            # A file from an earlier run is replaced only once the first batch has been written in full.
            with transaction(self.path, "r+") if earlier else replacing_hdf5(self.path) as file:
                append_rows(file, dict(zip(_DATASETS, batches, strict=True)))
        self.row_shapes = rows

    @classmethod
    def redirect_output(cls, spec: LayerParameter, path: Path) -> None:
        spec.hdf5_output_param.file_name = str(path)
