"""CI has no GPU, but NVRTC compiles without one."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_kernels import cuda
from caffe_kernels.binders.simple import MAX_LRN_RADIUS
from caffe_kernels.cuda.conv.jobs import Divisor, Stencil
from caffe_kernels.cuda.runtime import sources
from caffe_kernels.cuda.runtime.nvrtc import machine_code
from caffe_kernels.cuda.runtime.sources import SOURCES, translation_unit
from caffe_kernels.cuda.runtime.spelling import formula_preamble
from caffe_kernels.encoding import field_types
from caffe_kernels.symbols import Leaf, Symbol, Trace

FILES = {source.file: source.file for source in SOURCES.values()}
FILES["weight_gradient_bf16.cu"] = "weight_gradient.cu"  # with the same function
WIDE = [{"NARROW": 0, "NARROW_FOREIGN": 0, "WIDTH": width} for width in (4, 1)]
NARROW = [{"NARROW": 1, "NARROW_FOREIGN": int(width > 1), "WIDTH": width} for width in (8, 1)]


def named(kinds, names, *rows):
    return [kind | dict(zip(names.split(), row, strict=True)) for kind, row in zip(kinds, itertools.cycle(rows))]


TILING = "COLUMNS TEAMS TERMS HALF STAGES READ"
WIDE_TILINGS = named(WIDE, TILING, (128, 2, 2, 1, 3, 4), (16, 1, 1, 0, 3, 4))
NARROW_TILINGS = named(NARROW, TILING, (256, 2, 1, 0, 4, 8), (32, 1, 1, 0, 6, 4))
POOLING = "SIDE STRIDE PATCH AVERAGE FEW_PLACES BY_MAXIMA SHARED LOCATES"
STENCIL = " ".join(Stencil._fields).upper()
STENCILS = named(
    WIDE + NARROW[1:], STENCIL, (3, 3, 1, 2, 1, 1, 1, 1, 2, 4, 0, 1, 0), (5, 5, 2, 2, 0, 3, 1, 2, 2, 2, 1, 0, 1)
)
CONSTANTS = {
    "softmax.cu": WIDE,
    "cross_entropy.cu": WIDE,
    "lstm.cu": WIDE,
    "scatter.cu": WIDE,
    "roi_pooling.cu": WIDE,
    "indexing.cu": WIDE,
    "filters.cu": WIDE_TILINGS + NARROW_TILINGS,
    "convolve.cu": WIDE_TILINGS + NARROW_TILINGS,
    "weight_gradient.cu": WIDE_TILINGS,
    "weight_gradient_bf16.cu": [NARROW_TILINGS[0], NARROW_TILINGS[1] | {"WIDTH": 4}],
    "depthwise.cu": STENCILS,
    "depthwise_weight_gradient.cu": STENCILS,
    "lrn.cu": named(WIDE + NARROW, "RADIUS", [0], [MAX_LRN_RADIUS], [2]),
    "pooling.cu": named(
        WIDE + NARROW,
        POOLING,
        (2, 2, 2, 0, 0, 1, 0, 1),
        (0, 1, 1, 1, 1, 0, 1, 0),
        (3, 1, 2, 0, 1, 1, 0, 0),
        (0, 1, 1, 0, 1, 0, 1, 0),
    ),
}
VARIANTS = [(file, constants) for file in FILES for constants in CONSTANTS.get(file, WIDE + NARROW)]


def every_operation():
    x, row, whole = (Symbol(leaf, length=4) for leaf in (Leaf.ELEMENT, Leaf.ROW, Leaf.WHOLE))
    held = np.minimum(np.maximum(abs(x - x.mean()), row), whole)
    return np.tanh(np.exp(held) + np.log(np.sqrt(held))) * np.where(x > 0, x >= row, 2)


def preamble(file, constants):
    """Half of the formulas end in a sum."""
    result = every_operation().sum() if constants["WIDTH"] == 1 else every_operation()
    return formula_preamble(Trace(result).code()) if file == "formula.cu" else ""


pytest.importorskip("cuda.pathfinder", reason="needs the 'dev' extra, on Linux")


def slots(kind):
    return sum(map(slots, field_types(kind).values())) if hasattr(kind, "_fields") else 1


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize(("file", "constants"), VARIANTS)
def test_every_kernel_compiles_and_its_struct_matches_the_encoding(file, constants, newest):
    architecture = "sm_90a" if newest else "sm_80" if "COLUMNS" in constants or constants["NARROW"] else "sm_75"
    own = {job: source.function for job, source in SOURCES.items() if source.file == FILES[file]}
    checks = "".join(f"static_assert(sizeof({job.__name__}) == {8 * slots(job)});" for job in own)
    cubin = machine_code(translation_unit(file, preamble(file, constants), **constants) + checks, architecture)
    assert [name for name in own.values() if f".text.{name}\0".encode() not in cubin] == []


def test_no_source_file_is_left_out():
    assert sorted(path.name for path in Path(cuda.__file__).parent.rglob("*.cu")) == sorted(FILES)


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_waits_for_the_one_before(file):
    bodies = re.findall(r"^\w*KERNEL .*?^}", sources.FILES[file].read_text(), re.DOTALL | re.MULTILINE)
    assert bodies and all("await_previous();" in body for body in bodies)


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 300))
def test_a_divisor_divides_exactly(count, number):
    multiplier, shift = Divisor.of(number)
    assert multiplier < 2**32
    for each in (count, count // number * number, max(count // number * number - 1, 0)):
        assert each * multiplier >> shift == each // number
