"""--expect: a net's blobs against those in a file, element by element."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from caffe.graph import Graph, Node
from caffe_cli.checking import Check, worst
from caffe_cli.checking.layer_checks import TOLERANCES
from caffe_cli.checking.real_gradients import typical
from caffe_cli.checking.real_values import RealValues, forward_through
from caffe_cli.inputs.blob_file import UNNAMED, BlobFile, hdf5_name
from caffe_cli.inputs.differences import Element, gaps
from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_core import Array
from caffe_prototxt.errors import CaffeError, located, require, shape_text, some_names, suggestion

_PER_ELEMENT = 5  # The worst of many elements is this much further off than the L2 norms that TOLERANCES limit.
_ROUNDINGS = 4  # The file's values were rounded too, so they may be this many times as far from float64 as ours are.
_MOST_ROUNDING = 0.01  # of a blob's typical value. More than this is a jump, such as another ArgMax.


def check_expected(
    model: Model, graph: Graph, chosen: Sequence[Node], real: RealValues, request: Request, first_rows: bool
) -> tuple[dict[int, Check | None], list[str]]:
    """The worst check of each chosen layer that makes a blob of the file, by its index, and the file's other blobs.

    A blob that later layers change in place may be given as the chosen layer leaves it, or as the net does.
    With `first_rows`, the file may have more items than the net was given.
    """
    with BlobFile(str(real.expect)) as file:
        owners = {top.name: node.index for node in chosen for top in node.tops}
        with located(file.path):
            stored = _stored_names(file, graph, chosen)
            names = [name for name in stored if name in owners]
            require(names, f"none of its blobs comes from the chosen layers, which make {some_names(list(owners), 5)}")
        _require_inputs(graph, names, real)
        finals = {top.name: node.index for node in graph.nodes for top in node.tops}
        wanted = {(index, name) for name in names for index in (owners[name], finals[name])}

        def blobs(precision: str, tuned: bool) -> dict[tuple[int, str], Array]:
            net = real.net(model, request, precision, tuned)
            keys = ((node.index, top.name) for node, *_ in forward_through(net, max(wanted)[0]) for top in node.tops)
            return {key: net.blobs[key[1]].cpu_data().copy() for key in keys if key in wanted}

        found, exact = blobs(request.precision, tuned=True), {}
        with contextlib.suppress(CaffeError):  # Compiled code in a Python layer may take only float32.
            exact = blobs("fp64", tuned=False)
        checks = defaultdict(list)
        for name in names:
            keys = dict.fromkeys([(finals[name], name), (owners[name], name)])
            with located(file.path):
                expected = _fitted(name, file.read(stored[name]), found[owners[name], name], first_rows)
            versions = (_check(name, found[key], exact.get(key), expected, request.precision) for key in keys)
            checks[owners[name]].append(min(versions, key=lambda check: (not check.passed, check.error)))
    return {index: worst(each) for index, each in checks.items()}, [name for name in stored if name not in owners]


def _stored_names(file: BlobFile, graph: Graph, chosen: Sequence[Node]) -> dict[str, str]:
    """For each blob of the net that the file has, its name there."""
    if file.suffix == ".npy":
        tops = [top.name for top in chosen[-1].tops]
        require(len(tops) == 1, f"its array has no name, and {chosen[-1].layer} has {len(tops)} tops; use .npz")
        return {tops[0]: UNNAMED}
    blobs = {hdf5_name(value.name) if file.is_hdf5 else value.name: value.name for value in graph.shapes}
    for name in file.shapes:
        if name not in blobs:
            hint = suggestion(name, blobs) or f"; the outputs are {some_names(graph.outputs, 5)}"
            raise CaffeError(f"the net has no blob '{name}'{hint}")
    return {blobs[name]: name for name in file.shapes}


def _require_inputs(graph: Graph, names: Sequence[str], real: RealValues) -> None:
    needed = set(names)
    for node in reversed(graph.nodes):
        if needed.intersection(top.name for top in node.tops):
            needed.update(value.name for value in node.bottoms)
    for name in needed.intersection(graph.inputs):
        require(name in real.inputs, f"--expect needs the values of the input '{name}'; add --input {name}=FILE")


def _fitted(name: str, expected: Array, found: Array, first_rows: bool) -> Array:
    if expected.size == found.size == 1:
        return expected.reshape(found.shape)
    rows = expected[: len(found)] if first_rows and expected.ndim and found.ndim else expected
    shapes = f"{shape_text(expected.shape)}, but the net makes it {shape_text(found.shape)}"
    require(rows.shape == found.shape, f"'{name}' is {shapes}")
    return rows


def _check(name: str, found: Array, exact: Array | None, expected: Array, precision: str) -> Check:
    """An element's error is relative to its own size plus the blob's typical one, since sums cancel."""
    part, shape = f"blob '{name}'", found.shape
    stored = "fp16" if expected.dtype == np.float16 else "fp32"
    tolerance = _PER_ELEMENT * max(TOLERANCES[precision], TOLERANCES[stored])
    if not (distances := gaps(found.ravel(), expected.ravel())).any():
        return Check(part, 0, tolerance)
    size = min(filter(None, (typical(found), typical(expected))), default=1)  # One wild value must not inflate it.
    sizes = size + np.nan_to_num(abs(expected.ravel().astype(np.float64)), posinf=0)
    errors = distances / sizes
    if exact is not None and exact.shape == shape:
        rounding = gaps(found.ravel(), exact.ravel()) / sizes
        tolerance += min(_ROUNDINGS * float(rounding.max()), _MOST_ROUNDING)
    at = int(errors.argmax())
    return Check(part, float(errors[at]), tolerance, worst=Element.at(at, shape, found.flat[at], expected.flat[at]))
