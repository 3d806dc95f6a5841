"""Which files go to which of the net's inputs."""

import logging
import math
import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from caffe_cli.images import format_of
from caffe_cli.inputs.arrays import ARRAY_SUFFIXES, StoredArray, members, stored_array
from caffe_core import Shape
from caffe_prototxt.errors import CaffeError, located, require, shape_text, some_names, suggestion

DRAWN = ".boxes"  # comes before the extension of an image that `run` drew on


@dataclass
class Files:
    """The files of one input: either images or arrays."""

    images: list[Path] = field(default_factory=list)
    arrays: list[StoredArray] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return self.images + [array.path for array in self.arrays]


def split_name(argument: str) -> tuple[str | None, Path]:
    name, equals, path = argument.partition("=")
    return (name, Path(path)) if equals and not os.path.lexists(argument) else (None, Path(argument))


def assign_files(arguments: Sequence[str], inputs: Sequence[str]) -> dict[str, Files]:
    """A file without a name goes to the first input, unless it holds arrays that are named after inputs."""
    assigned = defaultdict[str, Files](Files)
    for name, given in map(split_name, arguments):
        if name is not None and name not in inputs:
            hint = suggestion(name, inputs) or f"; these are: {some_names(inputs, 10)}"
            raise CaffeError(f"--input names '{name}', which is not an input{hint}")
        for path in _expanded(given):
            if path.suffix.lower() in ARRAY_SUFFIXES:
                for target, member in _members_for([name] if name else inputs, path).items():
                    assigned[target].arrays.append(stored_array(path, member))
            else:
                assigned[name or inputs[0]].images.append(path)
    for name, files in assigned.items():
        require(not (files.images and files.arrays), f"give '{name}' images or arrays, not both")
    return {name: assigned[name] for name in inputs if name in assigned}


def _expanded(path: Path) -> list[Path]:
    """A folder stands for the images in and below it, or else for its array files, in order of their names."""
    with located(path):
        if format_of(path) and not os.path.isdir(path):  # noqa: PTH112 - A missing image is reported when read.
            return [path]
        if not stat.S_ISDIR(path.stat().st_mode):
            return [path]
        files = [file for file in _files_below(path) if not file.stem.endswith(DRAWN)]
        chosen = list(filter(format_of, files)) or [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES]
        require(chosen, "this folder holds no images or arrays")
    if others := sorted({file.suffix for file in files} - {file.suffix for file in chosen}):
        logging.getLogger("caffe").warning("%s: files ending in %s were left out", path, some_names(others, 5))
    return chosen


def _files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Hidden files are passed over, and links are followed unless they lead back."""
    if (real := folder.resolve()) not in above:
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if not path.name.startswith("."):
                yield from _files_below(path, above | {real}) if path.is_dir() else [path]


def _members_for(inputs: Sequence[str], path: Path) -> dict[str, str | None]:
    names = members(path)
    if matched := [name for name in inputs if name in names]:
        return {name: name for name in matched}
    held = some_names([name for name in names if name], 5) or "none"
    require(len(names) == 1, f"{path}: none of its arrays is named '{inputs[0]}'; it has {held}")
    return {inputs[0]: names[0]}


def as_batch(array: StoredArray, declared: Shape | None) -> Shape:
    """The array's shape with the input's number of axes. It may lack the batch's axis, or others of length 1."""
    shape = array.shape
    if declared is None or (len(shape) == len(declared) and shape):
        return shape or (1,)
    item = declared[1:]
    if _without_ones(shape[1:]) == _without_ones(item) or shape[1:] == (math.prod(item),):
        return (*(shape[:1] or (1,)), *item)
    if _without_ones(shape) == _without_ones(item):
        return (1, *item)
    fits = len(shape) == len(item) > 1 and shape[0] == item[0]
    require(fits, f"{array}: it is {shape_text(shape)}, but the input is {shape_text(declared)}")
    return (1, *shape)


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
