"""The registry of CUDA kernels, and turning a job into a launch of its kernel."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from caffe_core import Array
from caffe_core.precision import FLOAT32, NumberType
from caffe_core.progress import report_progress
from caffe_core.synced_memory import address
from caffe_kernels.backend import Launch
from caffe_kernels.cuda.runtime.codegen import formula_preamble
from caffe_kernels.cuda.runtime.dependencies import TrackedLaunch
from caffe_kernels.cuda.runtime.driver import Grid, Module, current_gpu_properties
from caffe_kernels.cuda.runtime.grids import elementwise
from caffe_kernels.cuda.runtime.nvrtc import machine_code
from caffe_kernels.cuda.runtime.sources import C_TYPES, Variant, translation_unit
from caffe_kernels.encoding import encode, leaves
from caffe_kernels.jobs import Job, OtherValues, Values
from caffe_kernels.sizes import pixel_step
from caffe_kernels.symbols import Code


class Kernel(NamedTuple):
    """How to compile and launch one type of job. The defaults suit an elementwise job with `rows` and `channels`."""

    file: str  # the .cu file that has `KERNEL(Name, job)` for the job's type
    writes: str  # the fields whose arrays it writes, separated by spaces; they decide which launches may overlap
    grid: Callable[[Any, int], Grid] = elementwise  # from the job and the vector width
    width_divides: Callable[[Any], int] = lambda job: getattr(job, "channels", 0)  # 0 allows any vector width
    constants: Callable[[Any], str] = lambda job: ""  # compile-time constants, from `constexprs` in codegen.py


KERNELS: dict[type, Kernel] = {}


def register(job: type, file: str, writes: str, **options: Callable[..., Any]) -> None:
    KERNELS[job] = Kernel(file, writes, **options)


def has_kernel(job: type) -> bool:
    return job in KERNELS


def launch(job: Job, preamble: str = "") -> Launch:
    """`preamble` is generated code to compile before the kernel's file."""
    kernel, arrays = KERNELS[type(job)], list(_arrays(job))
    types: dict[Any, NumberType] = {kind: value.dtype for _, kind, value in leaves(job) if hasattr(value, "flags")}
    value_type = types.get(Values, FLOAT32)
    width = _vector_width(kernel.width_divides(job), arrays)
    preamble = kernel.constants(job) + preamble
    variant = Variant(kernel.file, width, value_type, types.get(OtherValues, value_type), preamble)
    module = _module(variant, current_gpu_properties().architecture)
    run = module.bind(f"{type(job).__name__}Kernel", kernel.grid(job, width), encode(job))
    return TrackedLaunch(run, arrays, list(_arrays(attrgetter(name)(job) for name in kernel.writes.split())))


def evaluate(code: Code, job: Job) -> Launch:
    return launch(job, formula_preamble(code))


def _arrays(fields: Iterable[Any]) -> Iterator[Array]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _arrays(field)
        elif hasattr(field, "flags"):
            yield field


def _vector_width(multiple: int, arrays: Sequence[Array]) -> int:
    """The channels that a thread loads at once: 16 bytes of the smallest type, or else 4, if all arrays are aligned."""
    arrays = [array for array in arrays if array.dtype in C_TYPES]
    multiple = math.gcd(multiple, *(pixel_step(array) for array in arrays if not array.flags.c_contiguous))
    for width in (16 // min((array.itemsize for array in arrays), default=4), 4):
        if multiple % width == 0 and all(address(array) % min(16, width * array.itemsize) == 0 for array in arrays):
            return width
    return 1


@functools.cache
def _module(variant: Variant, architecture: str) -> Module:
    report_progress(f"Compiling {variant.file}")
    return Module(machine_code(translation_unit(variant, KERNELS), architecture))
