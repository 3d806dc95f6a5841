"""The kernels of an LSTM's step, after its matrix product."""

from caffe_kernels.cpu.jit.language import ONE_REGISTER, Vector, fma, inline, share, splat, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.ops.channels import get
from caffe_kernels.cpu.ops.exponential import logistic, tanh
from caffe_kernels.cpu.runtime.kernel import kernel, parts
from caffe_kernels.jobs import Floats, LstmCell, LstmCellGradient


@inline
def gate_input(job: LstmCell, row: int, column: int, count: int) -> Vector:
    at = 4 * row * job.channels + column
    return fma(get(job.recurrent_term + at, count), job.cont[row], get(job.gates + at, count))


@inline
def store_gates(target: Floats, size: int, count: int, gates: tuple[Vector, Vector, Vector, Vector], by: float) -> None:
    for index in range(4):
        store(target + index * size, count, gates[index] * by)


@kernel(tasks=lambda job: parts(job.rows, 4 * job.channels))
def remember(job: LstmCell, task: int, tasks: int, scratch: Floats) -> None:
    size = job.channels
    for row in share(job.rows, task, tasks):
        for channel in range(0, size, LANES):
            at, count = row * size + channel, size - channel
            i = logistic(gate_input(job, row, channel, count))
            f = logistic(gate_input(job, row, channel + size, count))
            o = logistic(gate_input(job, row, channel + 2 * size, count))
            g = tanh(gate_input(job, row, channel + 3 * size, count))
            c = fma(f * job.cont[row], get(job.previous_c + at, count), i * g)
            store_gates(job.gates + (4 * row * size + channel), size, count, (i, f, o, g), 1.0)
            store(job.c + at, count, c)
            store(job.h + at, count, o * tanh(c))


@kernel(tasks=lambda job: parts(job.rows, 4 * job.channels))
def remember_gradient(job: LstmCellGradient, task: int, tasks: int, scratch: Floats) -> None:
    step, size, one = job.step, job.channels, splat(1, ONE_REGISTER)
    for row in share(job.rows, task, tasks):
        for channel in range(0, size, LANES):
            at, first, count = row * size + channel, 4 * row * size + channel, size - channel
            i, f = get(step.gates + first, count), get(step.gates + (first + size), count)
            o, g = get(step.gates + (first + 2 * size), count), get(step.gates + (first + 3 * size), count)
            squashed, dh, dc = tanh(get(step.c + at, count)), get(job.dy + at, count), splat(0, ONE_REGISTER)
            if job.dh:
                dh, dc = dh + get(job.dh + at, count), get(job.dc + at, count)
            dc = fma(dh * o, one - squashed * squashed, dc)
            into, kept, previous = dc * i, dc * f * step.cont[row], get(step.previous_c + at, count)
            gates = (
                into * g * (one - i),
                kept * previous * (one - f),
                dh * o * squashed * (one - o),
                into * (one - g * g),
            )
            store_gates(job.d_gates + first, size, count, gates, 1.0)
            store_gates(job.d_recurrent_term + first, size, count, gates, step.cont[row])
            store(job.dc + at, count, kept)
