from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caffe_core import Array, Shape
from caffe_layers import MANY, Case, register, shapes_text
from caffe_layers.data import samples
from caffe_layers.data.readers.lists import listed_path
from caffe_layers.data.source import Batch, Source, listed_lines
from caffe_prototxt.errors import located, require, suggestion
from caffe_prototxt.schema import HDF5DataParameter
from caffe_prototxt.syntax.text import read_text

MAX_LOADED_BYTES = 256 << 20  # A larger file is read a batch at a time.


class Table:
    """One HDF5 file's datasets, which all have the same number of rows."""

    def __init__(self, folder: Path, path: str, names: list[str]) -> None:
        import h5py

        self.path = path
        with located(path):
            file = h5py.File(folder / path, "r")
            for name in names:
                require(isinstance(file.get(name), h5py.Dataset), f"it has no dataset '{name}'{suggestion(name, file)}")
                require(file[name].shape and file[name].dtype.kind in "biuf", f"'{name}' is not an array of numbers")
            self.datasets: list[Any] = [file[name] for name in names]
            shapes = [dataset.shape for dataset in self.datasets]
            self.length, self.row_shapes = shapes[0][0], [shape[1:] for shape in shapes]
            fits = self.length > 0 and all(shape[0] == self.length for shape in shapes)
            require(fits, f"its datasets must have the same number of rows, but are {shapes_text(shapes)}")

    def load_if_small(self, spare: "Table | None") -> None:
        """Read the datasets into memory, reusing the arrays of `spare`: page faults cost more than the reading."""
        if sum(dataset.nbytes for dataset in self.datasets) <= MAX_LOADED_BYTES:
            with located(self.path):
                buffers = spare.datasets if spare else [None] * len(self.datasets)
                self.datasets = list(map(_loaded, self.datasets, buffers))

    def copy(self, rows: slice | Array, targets: list[Array]) -> None:
        with located(self.path):
            for dataset, target in zip(self.datasets, targets, strict=True):
                if isinstance(rows, slice) or isinstance(dataset, np.ndarray):
                    target[...] = dataset[rows]
                else:  # h5py takes rows only in increasing order, and is quicker one at a time
                    target[...] = [dataset[row] for row in rows]


def _loaded(dataset: Any, buffer: Any) -> Array:
    fits = isinstance(buffer, np.ndarray) and (buffer.shape, buffer.dtype) == (dataset.shape, dataset.dtype)
    dataset.read_direct(values := buffer if fits else np.empty(dataset.shape, dataset.dtype))
    return values


class FilePosition(NamedTuple):
    """The file that is being read, and its position in the epoch."""

    seed: int
    epoch: int
    paths: list[str]  # of all files, in this epoch's order
    file_index: int  # in `paths`
    numbers: range  # of the file's rows, counted from the start of the first epoch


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
        self.folder = Path.cwd()  # The reading thread must not follow a later change of directory.
        self.paths = [listed_path(line) for _, line in listed_lines(read_text(self.source))]
        require(self.paths, f"{self.source}: it lists no files")
        self.row_shapes = Table(self.folder, self.paths[0], list(self.spec.top)).row_shapes
        self.lengths: dict[str, int] = {}
        self.table: Table | None = None
        self.current: FilePosition | None = None
        return [(self.batch_size, *shape) for shape in self.row_shapes]

    def read(self, batch: Batch, start: int) -> None:
        arrays = [batch.array(index, shape) for index, shape in enumerate(self.shapes)]
        filled = 0
        while filled < self.batch_size:
            table, first = self.locate(start + filled)
            count = min(self.batch_size - filled, table.length - first)
            rows = self.order[first : first + count] if self.source_param.shuffle else slice(first, first + count)
            table.copy(rows, [array[filled : filled + count] for array in arrays])
            filled += count

    def locate(self, number: int) -> tuple[Table, int]:
        """The file that holds the row with this number, and the row's index there (in `order`, if shuffled)."""
        current = self.current
        if not current or current.seed != self.seed or number < current.numbers.start:
            current = self.epoch_start(0, 0)
        while number not in current.numbers:
            index, stop = current.file_index + 1, current.numbers.stop
            if index < len(current.paths):
                current = current._replace(
                    file_index=index, numbers=range(stop, stop + self.length(current.paths[index]))
                )
            else:
                epoch_length = sum(map(self.length, self.paths))
                skipped = (number - stop) // epoch_length
                current = self.epoch_start(current.epoch + 1 + skipped, stop + skipped * epoch_length)
        if not self.table or self.table.path != current.paths[current.file_index]:
            self.table = self.load(current.paths[current.file_index])
            self.lengths[self.table.path] = self.table.length  # The file may have been rewritten between epochs.
            current = current._replace(numbers=range(current.numbers.start, current.numbers.start + self.table.length))
        if current is not self.current and self.source_param.shuffle:
            rng = np.random.default_rng([self.seed, current.epoch, current.file_index + 1])
            self.order = rng.permutation(self.table.length)
        self.current = current
        return (self.table, number - current.numbers.start) if number in current.numbers else self.locate(number)

    def epoch_start(self, epoch: int, start: int) -> FilePosition:
        paths = list(self.paths)
        if self.source_param.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(paths)
        return FilePosition(self.seed, epoch, paths, 0, range(start, start + self.length(paths[0])))

    def length(self, path: str) -> int:
        if path not in self.lengths:
            self.lengths[path] = Table(self.folder, path, list(self.spec.top)).length
        return self.lengths[path]

    def load(self, path: str) -> Table:
        table = Table(self.folder, path, list(self.spec.top))
        found, wanted = shapes_text(table.row_shapes), shapes_text(self.row_shapes)
        require(found == wanted, f"{path}: its rows are {found}, but those of {self.paths[0]} are {wanted}")
        spare, self.table = self.table, None
        table.load_if_small(spare)
        return table
