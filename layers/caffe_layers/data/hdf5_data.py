from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caffe_core import Array, Shape
from caffe_layers.data import samples
from caffe_layers.data.readers.lists import listed_path
from caffe_layers.data.source import Batch, Source, listed_lines
from caffe_layers.layer import MANY, Case, shapes_text
from caffe_layers.registry import register
from caffe_prototxt.errors import located, require, suggestion
from caffe_prototxt.schema import HDF5DataParameter
from caffe_prototxt.syntax.text import read_text

MAX_LOADED_BYTES = 256 << 20  # A larger file is read a batch at a time.


class Table:
    """The datasets of one file, side by side."""

    def __init__(self, folder: Path, path: str, names: list[str]) -> None:
        import h5py

        self.path = path
        with located(path):
            file = h5py.File(folder / path, "r")
            for name in names:
                require(isinstance(file.get(name), h5py.Dataset), f"it has no dataset '{name}'{suggestion(name, file)}")
                require(file[name].shape and file[name].dtype.kind in "biuf", f"'{name}' is not an array of numbers")
            self.columns: list[Any] = [file[name] for name in names]
            shapes = [column.shape for column in self.columns]
            self.length, self.row_shapes = shapes[0][0], [shape[1:] for shape in shapes]
            fits = self.length > 0 and all(shape[0] == self.length for shape in shapes)
            require(fits, f"its datasets must have the same number of rows, but are {shapes_text(shapes)}")

    def load_if_small(self, spare: "Table | None") -> None:
        """It takes over the memory of a `spare` table, since fresh pages cost more than reading does."""
        if sum(column.nbytes for column in self.columns) <= MAX_LOADED_BYTES:
            with located(self.path):
                rooms = spare.columns if spare else [None] * len(self.columns)
                self.columns = list(map(_loaded, self.columns, rooms))

    def copy(self, rows: slice | Array, targets: list[Array]) -> None:
        with located(self.path):
            for column, target in zip(self.columns, targets, strict=True):
                if isinstance(rows, slice) or isinstance(column, np.ndarray):
                    target[...] = column[rows]
                else:  # h5py takes rows only in increasing order, and is quicker one at a time
                    target[...] = [column[row] for row in rows]


def _loaded(dataset: Any, room: Any) -> Array:
    fits = isinstance(room, np.ndarray) and (room.shape, room.dtype) == (dataset.shape, dataset.dtype)
    dataset.read_direct(values := room if fits else np.empty(dataset.shape, dataset.dtype))
    return values


class Turn(NamedTuple):
    """One file's turn in one epoch."""

    seed: int
    epoch: int
    paths: list[str]  # in that epoch's order
    place: int  # among them
    numbers: range  # of its rows, counted on through the epochs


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
        self.turn: Turn | None = None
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
        """The file that holds a row, and the row's place in its `order`."""
        turn = self.turn
        if not turn or turn.seed != self.seed or number < turn.numbers.start:
            turn = self.first_turn(0, 0)
        while number not in turn.numbers:
            place, stop = turn.place + 1, turn.numbers.stop
            if place < len(turn.paths):
                turn = turn._replace(place=place, numbers=range(stop, stop + self.length(turn.paths[place])))
            else:
                epoch_length = sum(map(self.length, self.paths))
                skipped = (number - stop) // epoch_length
                turn = self.first_turn(turn.epoch + 1 + skipped, stop + skipped * epoch_length)
        if not self.table or self.table.path != turn.paths[turn.place]:
            self.table = self.load(turn.paths[turn.place])
            self.lengths[self.table.path] = self.table.length  # Users write files anew between epochs.
            turn = turn._replace(numbers=range(turn.numbers.start, turn.numbers.start + self.table.length))
        if turn is not self.turn and self.source_param.shuffle:
            self.order = np.random.default_rng([self.seed, turn.epoch, turn.place + 1]).permutation(self.table.length)
        self.turn = turn
        return (self.table, number - turn.numbers.start) if number in turn.numbers else self.locate(number)

    def first_turn(self, epoch: int, start: int) -> Turn:
        paths = list(self.paths)
        if self.source_param.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(paths)
        return Turn(self.seed, epoch, paths, 0, range(start, start + self.length(paths[0])))

    def length(self, path: str) -> int:
        if path not in self.lengths:
            self.lengths[path] = Table(self.folder, path, list(self.spec.top)).length
        return self.lengths[path]

    def load(self, path: str) -> Table:
        table = Table(self.folder, path, list(self.spec.top))
        require(
            table.row_shapes == self.row_shapes,
            f"{path}: its rows are {shapes_text(table.row_shapes)}, "
            f"but those of {self.paths[0]} are {shapes_text(self.row_shapes)}",
        )
        spare, self.table = self.table, None
        table.load_if_small(spare)
        return table
