"""Launching a job's kernel: its compiled code, and the memory that it touches."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from caffe_core import Array, caffe_copy
from caffe_core.progress import report_progress
from caffe_kernels import jobs
from caffe_kernels.backend import Launch, Memory
from caffe_kernels.cuda.dependencies import Declared
from caffe_kernels.cuda.driver import Module, current_card
from caffe_kernels.cuda.grids import grid_and_block, shared_bytes, vector_width
from caffe_kernels.cuda.jobs import AddPartials
from caffe_kernels.cuda.nvrtc import machine_code
from caffe_kernels.cuda.sources import Constant, constants_of, source_of, translation_unit


def launch(job: Any) -> Launch:
    source, arrays = source_of(job), list(_arrays(job))
    width = vector_width(job, arrays)
    module = _module(source.file, current_card().architecture, WIDTH=width, **constants_of(job))
    run = module.bind(source.function, *grid_and_block(job, width), shared_bytes(job), jobs.encode(job))
    return Declared(run, arrays, list(_arrays(getattr(job, name) for name in source.writes.split())))


def _arrays(fields: Iterable[Any]) -> Iterator[Array]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _arrays(field)
        elif hasattr(field, "flags"):
            yield field


def table(memory: Memory, numbers: Array) -> Array:
    """Whole numbers from the host, as int32 on the GPU."""
    words = memory.keep(numbers.size + 1).view(np.int32)
    caffe_copy(np.append(numbers, 0), words)  # An empty table needs an address too.
    return words


def add_partials(memory: Memory, partials: Array, places: Array, gradient: Array) -> Launch:
    """`partials` is (parts, filters, terms), and `places` says which term each weight of a filter is."""
    count, filters, terms = partials.shape
    steps = (terms, count, filters * terms)
    return launch(AddPartials(gradient.size, len(places), table(memory, places), *steps, partials, gradient))


@functools.cache
def _module(file: str, architecture: str, **constants: Constant) -> Module:
    report_progress(f"Compiling {file}")
    return Module(machine_code(translation_unit(file, **constants), architecture))
