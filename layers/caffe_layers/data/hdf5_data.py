from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe_core import Array, Shape
from caffe_core.random import new_generator
from caffe_layers.data import samples
from caffe_layers.data.source import Batch, Source, listed_lines
from caffe_layers.layer import MANY, Case, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import located, require, suggestion
from caffe_prototxt.schema import HDF5DataParameter
from caffe_prototxt.text import read_text

MAX_LOADED_BYTES = 256 << 20  # A larger file is read a batch at a time.


class Table:
    """The datasets of one file, side by side."""

    def __init__(self, path: str, names: list[str]) -> None:
        import h5py

        self.path = path
        with located(path):
            file = h5py.File(path, "r", locking=False)
            for name in names:
                require(isinstance(file.get(name), h5py.Dataset), f"it has no dataset '{name}'{suggestion(name, file)}")
                require(file[name].shape and file[name].dtype.kind in "biuf", f"'{name}' is not an array of numbers")
            self.columns: list[Any] = [file[name] for name in names]
            shapes = [column.shape for column in self.columns]
            self.length, self.row_shapes = shapes[0][0], [shape[1:] for shape in shapes]
            fits = self.length > 0 and all(shape[0] == self.length for shape in shapes)
            require(fits, f"its datasets must have the same number of rows, but are {shapes_text(shapes)}")

    def load_if_small(self) -> None:
        if sum(column.nbytes for column in self.columns) <= MAX_LOADED_BYTES:
            with located(self.path):
                self.columns = [column[()] for column in self.columns]

    def copy(self, rows: slice | Array, targets: list[Array]) -> None:
        with located(self.path):
            for column, target in zip(self.columns, targets, strict=True):
                if isinstance(rows, slice) or isinstance(column, np.ndarray):
                    target[...] = column[rows]
                else:  # h5py takes rows only in increasing order, and is quicker one at a time
                    target[...] = [column[row] for row in rows]


@register
class HDF5Data(Source):
    """Rows of the datasets named after the tops, from the HDF5 files that a text file lists."""

    tops = (1, MANY)
    cases = (Case("source: 'FOLDER/hdf5.txt' batch_size: 5 shuffle: true", [], tops=2, files=samples.write_hdf5),)

    @property
    def source_param(self) -> HDF5DataParameter:
        return self.spec.hdf5_data_param

    def open(self) -> list[Shape]:
        require(not self.spec.HasField("transform_param"), "it does not transform data; remove transform_param")
        self.paths = [line for _, line in listed_lines(read_text(self.source))]
        require(self.paths, f"{self.source}: it lists no files")
        self.row_shapes = Table(self.paths[0], list(self.spec.top)).row_shapes
        self.runs = self.endless_runs(new_generator())
        return [(self.batch_size, *shape) for shape in self.row_shapes]

    def read(self, batch: Batch) -> None:
        arrays = [batch.array(index, shape) for index, shape in enumerate(self.shapes)]
        filled = 0
        while filled < self.batch_size:
            table, rows, count = next(self.runs)
            table.copy(rows, [array[filled : filled + count] for array in arrays])
            filled += count

    def endless_runs(self, rng: np.random.Generator) -> Iterator[tuple[Table, slice | Array, int]]:
        """Runs of rows and their lengths, which end where a file or a batch does."""
        shuffle, wanted, table = self.source_param.shuffle, self.batch_size, None
        while True:
            for path in map(str, rng.permutation(self.paths)) if shuffle else self.paths:
                if table is None or table.path != path:
                    table = self.load(path)
                order, start = rng.permutation(table.length) if shuffle else None, 0
                while count := min(wanted, table.length - start):
                    span = slice(start, start + count)
                    yield table, span if order is None else order[span], count
                    start, wanted = span.stop, wanted - count or self.batch_size

    def load(self, path: str) -> Table:
        table = Table(path, list(self.spec.top))
        require(
            table.row_shapes == self.row_shapes,
            f"{path}: its rows are {shapes_text(table.row_shapes)}, "
            f"but those of {self.paths[0]} are {shapes_text(self.row_shapes)}",
        )
        table.load_if_small()
        return table
