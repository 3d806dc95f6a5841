"""Assembling the CUDA source that NVRTC compiles: a .cu file, its constants, and structs generated from the jobs."""

import functools
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from caffe_core.precision import BFLOAT16, FLOAT32, NumberType
from caffe_kernels import jobs
from caffe_kernels.cuda.runtime.codegen import constexprs
from caffe_kernels.cuda.runtime.grids import ROWS_IN_FLIGHT, THREADS
from caffe_kernels.encoding import field_types

FILES = {path.name: path for path in sorted(Path(__file__).parents[1].rglob("*.cu*"))}
C_TYPES = {FLOAT32: "float", BFLOAT16: "unsigned short"}  # Each one has its loads and stores in common.cuh.
# Every field takes eight bytes, as `encoding.encode` lays them out.
_FIELD_TYPES: dict[Any, str] = {
    int: "alignas(8) int",
    float: "alignas(8) float",
    jobs.Floats: "float*",
    jobs.Words: "unsigned*",
    jobs.Values: "Value*",
    jobs.OtherValues: "OtherValue*",
}


class Variant(NamedTuple):
    """A .cu file, and all that it is specialised for."""

    file: str
    width: int  # the channels that a thread loads at once
    value_type: NumberType  # of the job's Values
    other_value_type: NumberType
    preamble: str


def translation_unit(variant: Variant, job_types: Iterable[type]) -> str:
    head = constexprs(THREADS=THREADS, ROWS_IN_FLIGHT=ROWS_IN_FLIGHT, WIDTH=variant.width)
    head += f"using Value = {C_TYPES[variant.value_type]}; using OtherValue = {C_TYPES[variant.other_value_type]};"
    structs: dict[type, str] = {}
    for job in job_types:
        _declare(job, structs)
    return "\n".join([head, *structs.values(), text_of("common.cuh"), variant.preamble, text_of(variant.file)])


def text_of(file: str) -> str:
    """A source file with its includes expanded, so that the cache's key covers them."""
    return re.sub(r'#include "(.*)"', lambda found: text_of(found[1]), FILES[file].read_text("utf-8"))


@functools.cache
def fingerprint() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in FILES.values())).hexdigest()


def _declare(kind: type, structs: dict[type, str]) -> str:
    """The C name of a field's type. A tuple's struct is added to `structs`, after the structs that it needs."""
    if kind in _FIELD_TYPES:
        return _FIELD_TYPES[kind]
    if (base := kind.__bases__[0]) is not tuple:
        structs[kind] = f"struct {kind.__name__} : {_declare(base, structs)} {{}};"
    elif kind not in structs:
        fields = " ".join(f"{_declare(field, structs)} {name};" for name, field in field_types(kind).items())
        structs[kind] = f"struct {kind.__name__} {{ {fields} }};"
    return kind.__name__
