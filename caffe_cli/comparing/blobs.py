"""Comparing two files of blobs, and the JSON report of that. Scripts rely on its keys."""

import math
from collections.abc import Sequence

from caffe_cli.inputs.blob_file import BlobFile, hdf5_name
from caffe_cli.inputs.differences import difference
from caffe_cli.nets.lone_layer import matching
from caffe_cli.reports.output import SCHEMA, Document
from caffe_cli.workers import with_progress
from caffe_prototxt.errors import CaffeError, require, shape_text, some_names

USUAL_LIMIT = 0.01  # percent: well above what float32's rounding adds up to in a deep net


def compare_blobs(
    a_path: str, b_path: str, patterns: Sequence[str], common: bool, fail_above: float | None
) -> Document:
    """A is the reference. Only a piece of one blob from each file is in memory at a time."""
    limit = USUAL_LIMIT if fail_above is None else fail_above
    with BlobFile(a_path) as a, BlobFile(b_path) as b:
        pairs, unpaired = _pairs(a, b, patterns, common)
        rows = [_row(a, b, *pair, limit) for pair in with_progress(pairs, "Blob", len(pairs))]
    first = next((row["name"] for row in rows if row["above"]), None)
    return {
        "schema": SCHEMA,
        "a": a_path,
        "b": b_path,
        "limit_percent": limit,
        "ordered": a.is_ordered or b.is_ordered,
        "blobs": rows,
        "unpaired": unpaired,
        "not_numbers": list(dict.fromkeys(a.others + b.others)),
        "first_above": first,
        "passed": fail_above is None or first is None,
    }


def _pairs(a: BlobFile, b: BlobFile, patterns: Sequence[str], common: bool) -> tuple[list[tuple[str, str]], list[str]]:
    """Each blob's names in A and B, in the order of the first file that has one, and the names without a partner."""
    key = hdf5_name if a.is_hdf5 != b.is_hdf5 else str
    in_a, in_b = ({key(name): name for name in file.shapes} for file in (a, b))
    names = list(in_a | in_b if a.is_ordered or not b.is_ordered else in_b | in_a)
    names = matching(list(map(key, patterns)), names, "there is no blob") if patterns else names
    paired = [name for name in names if name in in_a and name in in_b]
    lacks = [
        f"{file.path} has no blob {some_names(missing, 5)}"
        for file, held in ((b, in_b), (a, in_a))
        if (missing := [name for name in names if name not in held])
    ]
    require(paired, f"the files have no blob in common: {'; '.join(lacks)}")
    require(common or not lacks, f"{'; '.join(lacks)}. To compare the rest, add --common")
    pairs = [(in_a[name], in_b[name]) for name in paired]
    if unlike := [pair for pair in pairs if a.shapes[pair[0]] != b.shapes[pair[1]]]:
        (name, other), more = unlike[0], f", and {len(unlike) - 1:,} more differ in shape" * (len(unlike) > 1)
        shapes = f"{shape_text(a.shapes[name])} in {a.path}, but {shape_text(b.shapes[other])} in {b.path}"
        raise CaffeError(f"'{name}' is {shapes}{more}. To compare other blobs, choose them with --blob")
    return pairs, [name for name in names if name not in in_a or name not in in_b]


def _row(a: BlobFile, b: BlobFile, name: str, other: str, limit: float) -> Document:
    error, worst, not_finite = difference(zip(b.pieces(other), a.pieces(name), strict=True), a.shapes[name])
    return {
        "name": name,
        "shape": a.shapes[name],
        "error": error if math.isfinite(error) else None,  # JSON has no infinity.
        "worst": worst and worst.document(("b", "a")),
        "not_finite": not_finite,
        "above": 100 * error > limit,
    }
