"""Kernels that pack Caffe's filters for the convolution kernels, and unpack the weight gradient."""

from typing import NamedTuple

from caffe_kernels.cpu.jit.language import Longs, transpose_square
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, max_tasks, task_range
from caffe_kernels.geometry import FilterView
from caffe_kernels.jobs import Floats
from caffe_kernels.sizes import ceil_div

_DEPTH_BLOCK = 16  # one cache line of a 1×1 filter


class PackFilters(NamedTuple):
    """`packed` is (groups, panels, taps, depth, panel). A panel is the output channels of one microkernel tile."""

    filters: FilterView
    tap_count: int
    taps: Longs
    panel: int
    packed: Floats


class AddGradient(NamedTuple):
    """Sums `parts` partial weight gradients, of `size` floats each, and adds them to `gradient` in Caffe's order."""

    parts: int
    size: int
    partials: Floats
    outputs: int
    depth: int
    taps: int
    output_step: int
    tap_step: int
    gradient: Floats


@kernel(
    tasks=lambda job: min(ceil_div(job.filters.outputs * job.filters.depth * job.filters.groups, 2048), max_tasks())
)
def pack_filters(job: PackFilters, task: int, tasks: int, scratch: Floats) -> None:
    filters, depth = job.filters, job.filters.depth
    panels, blocks = ceil_div(filters.outputs, job.panel), ceil_div(depth, _DEPTH_BLOCK)
    for piece in task_range(filters.groups * panels * blocks, task, tasks):
        panel, block = divmod(piece, blocks)
        group, first = panel // panels, panel % panels * job.panel
        weights = filters.weights + (group * filters.group_step + first * filters.output_step)
        is_full = filters.outputs - first >= job.panel and (block + 1) * _DEPTH_BLOCK <= depth
        if is_full and job.panel % LANES == 0 and filters.depth_step == job.tap_count == 1:  # a plain transposition
            for k in range(block * _DEPTH_BLOCK, (block + 1) * _DEPTH_BLOCK, LANES):
                for lane in range(0, job.panel, LANES):
                    target = job.packed + ((panel * depth + k) * job.panel + lane)
                    transpose_square(weights + (lane * filters.output_step + k), filters.output_step, target, job.panel)
            continue
        for k in range(block * _DEPTH_BLOCK, min((block + 1) * _DEPTH_BLOCK, depth)):
            for tap in range(job.tap_count):
                source = weights + (k * filters.depth_step + job.taps[tap])
                target = job.packed + ((panel * job.tap_count + tap) * depth + k) * job.panel
                for lane in range(min(job.panel, filters.outputs - first)):
                    target[lane] = source[lane * filters.output_step]


@kernel(tasks=lambda job: min(ceil_div(job.parts * job.size, 8192), job.outputs, max_tasks()))
def add_gradient(job: AddGradient, task: int, tasks: int, scratch: Floats) -> None:
    for output in task_range(job.outputs, task, tasks):
        for tap in range(job.taps):
            first = job.partials + (output * job.output_step + tap * job.tap_step)
            for part in range(1, job.parts):
                for k in range(job.depth):
                    first[k] += first[part * job.size + k]
            target = job.gradient + (output * job.depth * job.taps + tap)
            for k in range(job.depth):
                target[k * job.taps] += first[k]
