"""CI has no GPU, but NVRTC compiles without one."""

import itertools
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_kernels import cuda, jobs
from caffe_kernels.binders.simple import MAX_RESPONSE_REACH
from caffe_kernels.cuda.jobs import Divisor
from caffe_kernels.cuda.nvrtc import machine_code
from caffe_kernels.cuda.sources import SOURCES, translation_unit

FILES = sorted({source.file for source in SOURCES.values()})
TILINGS = [
    dict(zip(("COLUMNS", "TEAMS", "TERMS", "HALF"), values, strict=True)) for values in [(128, 2, 2, 1), (16, 1, 1, 0)]
]
CONSTANTS = dict.fromkeys(["filters.cu", "convolve.cu", "correlate.cu"], TILINGS) | {
    "response.cu": [{"REACH": reach} for reach in range(MAX_RESPONSE_REACH + 1)],
    "depthwise.cu": [
        {"KERNEL_H": size, "KERNEL_W": size, "STRIDE_H": 1, "STRIDE_W": 2, "PAD_W": 1, "DILATION_W": 2}
        for size in (1, 5)
    ],
    "pooling.cu": [{"SIDE": 0, "STRIDE": 1}, {"SIDE": 3, "STRIDE": 2}],
}
VARIANTS = [
    (file, {"WIDTH": width} | constants)
    for file, width in itertools.product(FILES, (1, 4))
    for constants in CONSTANTS.get(file, [{}])
]


pytest.importorskip("cuda.pathfinder", reason="needs the 'dev' extra, on Linux")


def slots(kind):
    return sum(map(slots, jobs.field_types(kind).values())) if issubclass(kind, tuple) else 1


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize(("file", "constants"), VARIANTS)
def test_every_kernel_compiles_and_its_struct_matches_the_encoding(file, constants, newest):
    architecture = "sm_90a" if newest else "sm_80" if "COLUMNS" in constants else "sm_75"
    own = {job: source.function for job, source in SOURCES.items() if source.file == file}
    checks = "".join(f"static_assert(sizeof({job.__name__}) == {8 * slots(job)});" for job in own)
    cubin = machine_code(translation_unit(file, **constants) + checks, architecture)
    assert [name for name in own.values() if f".text.{name}\0".encode() not in cubin] == []


def test_no_source_file_is_left_out():
    assert sorted(path.name for path in Path(cuda.__file__).parent.glob("*.cu")) == FILES


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_waits_for_the_one_before(file):
    bodies = re.findall(r"^\w*KERNEL .*?^}", (Path(cuda.__file__).parent / file).read_text(), re.DOTALL | re.MULTILINE)
    assert bodies and all("await_previous();" in body for body in bodies)


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 300))
def test_a_divisor_divides_exactly(count, number):
    multiplier, shift = Divisor.of(number)
    assert multiplier < 2**32
    for each in (count, count // number * number, max(count // number * number - 1, 0)):
        assert each * multiplier >> shift == each // number
