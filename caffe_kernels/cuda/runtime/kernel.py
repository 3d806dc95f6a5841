"""Launching a job's kernel: its compiled code, and the memory that it touches."""

import functools
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from caffe_core import Array
from caffe_core.progress import report_progress
from caffe_kernels.backend import Launch, Memory, table
from caffe_kernels.cuda.conv.jobs import AddPartials
from caffe_kernels.cuda.runtime.dependencies import Declared
from caffe_kernels.cuda.runtime.driver import Module, current_gpu_properties
from caffe_kernels.cuda.runtime.grids import grid_and_block, shared_bytes, vector_width
from caffe_kernels.cuda.runtime.nvrtc import machine_code
from caffe_kernels.cuda.runtime.sources import SOURCES, constants_of, source_of, translation_unit
from caffe_kernels.cuda.runtime.spelling import formula_preamble
from caffe_kernels.encoding import encode
from caffe_kernels.jobs import Evaluate
from caffe_kernels.symbols import Code


def has_kernel(job: type) -> bool:
    return job in SOURCES


def launch(job: Any, preamble: str = "") -> Launch:
    source, arrays = source_of(job), list(_arrays(job))
    width = vector_width(job, arrays)
    module = _module(source.file, preamble, current_gpu_properties().architecture, WIDTH=width, **constants_of(job))
    run = module.bind(source.function, *grid_and_block(job, width), shared_bytes(job), encode(job))
    return Declared(run, arrays, list(_arrays(attrgetter(name)(job) for name in source.writes.split())))


def evaluate(code: Code, job: Evaluate) -> Launch:
    return launch(job, formula_preamble(code))


def _arrays(fields: Iterable[Any]) -> Iterator[Array]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _arrays(field)
        elif hasattr(field, "flags"):
            yield field


def add_partials(memory: Memory, partials: Array, places: Array, gradient: Array) -> Launch:
    """`partials` is a view as (parts, filters, terms), and `places` says which term each weight of a filter is."""
    part_step, filter_step, term_step = (stride // partials.itemsize for stride in partials.strides)
    offsets = table(memory, places * term_step)
    return launch(
        AddPartials(gradient.size, len(places), offsets, filter_step, len(partials), part_step, partials, gradient)
    )


@functools.cache
def _module(file: str, preamble: str, architecture: str, **constants: int) -> Module:
    report_progress(f"Compiling {file}")
    return Module(machine_code(translation_unit(file, preamble, **constants), architecture))
