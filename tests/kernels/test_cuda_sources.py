"""CI has no GPU, but NVRTC compiles without one."""

import functools
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_core.precision import BFLOAT16, FLOAT32
from caffe_kernels import cuda
from caffe_kernels.binders.simple import MAX_LRN_RADIUS
from caffe_kernels.cuda.conv.depthwise import DepthwiseConstants
from caffe_kernels.cuda.conv.jobs import Divisor, OperandFormat, Tiling
from caffe_kernels.cuda.conv.kernels import mma_constants
from caffe_kernels.cuda.runtime.codegen import constexprs, formula_preamble
from caffe_kernels.cuda.runtime.kernel import KERNELS
from caffe_kernels.cuda.runtime.nvrtc import machine_code
from caffe_kernels.cuda.runtime.sources import Variant, text_of, translation_unit
from caffe_kernels.encoding import field_types
from caffe_kernels.symbols import Leaf, Symbol, Trace
from caffe_prototxt.errors import DeviceError

FILES = sorted({kernel.file for kernel in KERNELS.values()})
# A vector width, and the types of a job's Values and OtherValues.
IN_FLOAT32 = [(4, FLOAT32, FLOAT32), (1, FLOAT32, FLOAT32)]
IN_BF16 = [(8, BFLOAT16, BFLOAT16), (1, BFLOAT16, FLOAT32)]
IN_BOTH = IN_FLOAT32 + IN_BF16


def paired(types, *preambles):
    return [(*each, preamble) for each, preamble in zip(types, itertools.cycle(preambles or [""]))]


def tiling(components, fp16, bf16_values, *sizes):
    return mma_constants(Tiling(OperandFormat(components, fp16, bf16_values), *sizes))


def pooling(*values):
    names = ["WINDOW", "STRIDE", "PATCH", "AVERAGE", "BYTE_INDICES", "MASK_BY_OUTPUT", "COOPERATIVE", "PLANE_INDICES"]
    return constexprs(**dict(zip(names, values, strict=True)))


def every_operation():
    x, row, whole = (Symbol(leaf, length=4) for leaf in (Leaf.ELEMENT, Leaf.ROW, Leaf.WHOLE))
    held = np.minimum(np.maximum(abs(x - x.mean()), row), whole)
    return np.tanh(np.exp(held) + np.log(np.sqrt(held))) * np.where(x > 0, x >= row, 2)


FLOAT32_TILINGS = tiling(2, 1, 0, 4, 128, 2, 3), tiling(1, 0, 0, 4, 16, 1, 3)
BF16_TILINGS = tiling(1, 0, 1, 8, 256, 2, 4), tiling(1, 0, 1, 4, 32, 1, 6)
DEPTHWISE = paired(
    IN_FLOAT32 + IN_BF16[1:],
    constexprs(DepthwiseConstants(3, 3, 1, 2, 1, 1, 1, 1, 2, 4, 0, 1, 0)),
    constexprs(DepthwiseConstants(5, 5, 2, 2, 0, 3, 1, 2, 2, 2, 1, 0, 1)),
)
POOLINGS = [(2, 2, 2, 0, 0, 1, 0, 1), (0, 1, 1, 1, 1, 0, 1, 0), (3, 1, 2, 0, 1, 1, 0, 0), (0, 1, 1, 0, 1, 0, 1, 0)]
FORMULAS = [formula_preamble(Trace(result).code()) for result in (every_operation(), every_operation().sum())]
FLOAT32_ONLY = ["softmax.cu", "cross_entropy.cu", "lstm.cu", "scatter.cu", "roi_pooling.cu", "indexing.cu"]
# Any other file is compiled for both types, without constants.
SPECIAL = dict.fromkeys(FLOAT32_ONLY, paired(IN_FLOAT32)) | {
    "pack_filters.cu": paired(2 * IN_FLOAT32, *FLOAT32_TILINGS, *BF16_TILINGS),
    "convolve.cu": paired(IN_BOTH, *FLOAT32_TILINGS, *BF16_TILINGS),
    "weight_gradient.cu": paired(IN_FLOAT32, *FLOAT32_TILINGS),
    "weight_gradient_bf16.cu": paired([IN_BF16[0], (4, BFLOAT16, BFLOAT16)], *BF16_TILINGS),
    "depthwise.cu": DEPTHWISE,
    "depthwise_weight_gradient.cu": DEPTHWISE,
    "lrn.cu": paired(IN_BOTH, *(constexprs(RADIUS=radius) for radius in (0, MAX_LRN_RADIUS, 2))),
    "pooling.cu": paired(IN_BOTH, *itertools.starmap(pooling, POOLINGS)),
    "formula.cu": paired(IN_BOTH, *FORMULAS),
}
VARIANTS = [Variant(file, *each) for file in FILES for each in SPECIAL.get(file, paired(IN_BOTH))]

pytest.importorskip("cuda.bindings", reason="needs the 'dev' extra, on Linux")


def slots(kind):
    return sum(map(slots, field_types(kind).values())) if hasattr(kind, "_fields") else 1


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.file)
def test_every_kernel_compiles_and_its_struct_matches_the_encoding(variant, newest):
    oldest = "sm_80" if "TILE_N" in variant.preamble or variant.value_type == BFLOAT16 else "sm_75"
    own = [job for job, kernel in KERNELS.items() if kernel.file == variant.file]
    checks = "".join(f"static_assert(sizeof({job.__name__}) == {8 * slots(job)});" for job in own)
    cubin = machine_code(translation_unit(variant, KERNELS) + checks, "sm_90a" if newest else oldest)
    assert [job for job in own if f".text.{job.__name__}Kernel\0".encode() not in cubin] == []


def test_a_compiler_error_is_reported_with_its_log():
    with pytest.raises(DeviceError, match=r'(?s)cannot compile for sm_80: .*identifier "missing" is undefined'):
        machine_code("int value = missing;", "sm_80")


def test_no_source_file_is_left_out():
    assert sorted(path.name for path in Path(cuda.__file__).parent.rglob("*.cu")) == FILES


@pytest.mark.parametrize("job", KERNELS, ids=lambda job: job.__name__)
def test_a_kernel_is_registered_as_writing_fields_of_its_job(job):
    for path in KERNELS[job].writes.split():
        field = functools.reduce(lambda kind, name: field_types(kind)[name], path.split("."), job)
        assert field not in (int, float)


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_waits_for_the_one_before(file):
    """The macros of common.cuh do that themselves, and MMA_KERNEL leaves it to the body."""
    kernels = re.findall(r"^(\w*KERNEL\w*)\((.*?)^}", text_of(file), re.DOTALL | re.MULTILINE)
    assert kernels and all("wait_for_previous_kernel();" in body for macro, body in kernels if macro == "MMA_KERNEL")
    assert "__global__" not in re.sub(r"#define MMA_KERNEL.*", "", text_of(file))


@given(st.integers(0, 2**31 - 1), st.integers(1, 2**31 - 1) | st.integers(1, 300))
def test_a_divisor_divides_exactly(count, number):
    multiplier, shift = Divisor.of(number)
    assert multiplier < 2**32
    for each in (count, count // number * number, max(count // number * number - 1, 0)):
        assert each * multiplier >> shift == each // number
