"""The epilogue (shift, scale, residual sum and activation): as a convolution's last step, and as a kernel."""

from caffe_kernels import jobs
from caffe_kernels.cpu.jit.language import ONE_REGISTER, Constexpr, Vector, fma, inline, load, select, splat, store
from caffe_kernels.cpu.jit.memory import prefetch_floats
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.runtime.kernel import kernel, task_range
from caffe_kernels.jobs import Epilogue, Floats

Constants = tuple[Vector, Vector, Vector]  # an epilogue's scale, shift and slopes for one vector of channels


@inline
def load_or(source: Floats, offset: int, count: int, default: float, width: Constexpr) -> Vector:
    """Loads from an optional array, or gives `default` in every lane if its pointer is null."""
    return load(source + offset, count, width) if source else splat(default, width)


@inline
def channel_constants(epilogue: Epilogue, channel: int, count: int, width: Constexpr) -> Constants:
    scale = load_or(epilogue.scale, channel, count, 1.0, width)
    shift = load_or(epilogue.shift, channel, count, 0.0, width)
    return scale, shift, load_or(epilogue.slopes, channel, count, epilogue.slope, width)


@inline
def apply_epilogue(x: Vector, loaded: Constants, epilogue: Epilogue, at: int, count: int, width: Constexpr) -> Vector:
    """The caller subtracts the centre, if there is one. `at` is the offset of x in the addend and the mask."""
    scale, shift, slopes = loaded
    x = fma(x, scale, shift)
    if epilogue.addend and not epilogue.adds_last:
        x += load(epilogue.addend + at, count, width)
    if epilogue.mask:
        return select(load(epilogue.mask + at, count, width) > 0, x, splat(0, width))
    x = select(x < 0, select(slopes == 0, 0, x * slopes), x)  # A slope of 0 gives 0 for −inf too.
    x = select(x > epilogue.ceiling, epilogue.ceiling, x)
    return x + load(epilogue.addend + at, count, width) if epilogue.adds_last else x


@inline
def prefetch_operands(epilogue: Epilogue, y: Floats, at: int, count: int) -> None:
    """A tile's scattered stores would otherwise stall on each cache line of y, the addend and the mask."""
    prefetch_floats(y + at, count)
    if epilogue.addend:
        prefetch_floats(epilogue.addend + at, count)
    if epilogue.mask:
        prefetch_floats(epilogue.mask + at, count)


@kernel()
def elementwise(job: jobs.ApplyEpilogue, task: int, tasks: int, scratch: Floats) -> None:
    for row in task_range(job.rows, task, tasks):
        for channel in range(0, job.channels, LANES):
            at, count = row * job.channels + channel, job.channels - channel
            x = load(job.x + at, count) - load_or(job.epilogue.centre, channel, count, 0.0, ONE_REGISTER)
            constants = channel_constants(job.epilogue, channel, count, ONE_REGISTER)
            y = apply_epilogue(x, constants, job.epilogue, at, count, ONE_REGISTER)
            store(job.y + (row * job.y_step + channel), count, y)
