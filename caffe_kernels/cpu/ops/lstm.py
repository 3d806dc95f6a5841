"""One time step of an LSTM cell, after its matrix multiplication, and that step's gradient."""

from caffe_kernels.cpu.jit.language import Vector, fma, inline, load, splat, store
from caffe_kernels.cpu.jit.target import LANES
from caffe_kernels.cpu.jit.vector_math import sigmoid, tanh
from caffe_kernels.cpu.runtime.kernel import kernel, parts, task_range
from caffe_kernels.jobs import Floats, LstmCell, LstmCellGradient


@inline
def gate_input(job: LstmCell, row: int, column: int, count: int) -> Vector:
    at = 4 * row * job.channels + column
    return fma(load(job.recurrent_term + at, count), job.cont[row], load(job.gates + at, count))


@inline
def store_gates(target: Floats, size: int, count: int, gates: tuple[Vector, ...], scale: float) -> None:
    for index in range(4):
        store(target + index * size, count, gates[index] * scale)


@kernel(tasks=lambda job: parts(job.rows, 4 * job.channels))
def lstm_cell(job: LstmCell, task: int, tasks: int, scratch: Floats) -> None:
    size = job.channels
    for row in task_range(job.rows, task, tasks):
        for channel in range(0, size, LANES):
            at, count = row * size + channel, size - channel
            i = sigmoid(gate_input(job, row, channel, count))
            f = sigmoid(gate_input(job, row, channel + size, count))
            o = sigmoid(gate_input(job, row, channel + 2 * size, count))
            g = tanh(gate_input(job, row, channel + 3 * size, count))
            c = fma(f * job.cont[row], load(job.previous_c + at, count), i * g)
            store_gates(job.gates + (4 * row * size + channel), size, count, (i, f, o, g), 1.0)
            store(job.c + at, count, c)
            store(job.h + at, count, o * tanh(c))


@kernel(tasks=lambda job: parts(job.rows, 4 * job.channels))
def lstm_cell_gradient(job: LstmCellGradient, task: int, tasks: int, scratch: Floats) -> None:
    step, size, one = job.step, job.channels, splat(1)
    for row in task_range(job.rows, task, tasks):
        for channel in range(0, size, LANES):
            at, first, count = row * size + channel, 4 * row * size + channel, size - channel
            i, f = load(step.gates + first, count), load(step.gates + (first + size), count)
            o, g = load(step.gates + (first + 2 * size), count), load(step.gates + (first + 3 * size), count)
            tanh_c, dh, dc = tanh(load(step.c + at, count)), load(job.dy + at, count), splat(0)
            if job.dh:
                dh, dc = dh + load(job.dh + at, count), load(job.dc + at, count)
            dc = fma(dh * o, one - tanh_c * tanh_c, dc)
            dc_i, d_previous = dc * i, dc * f * step.cont[row]
            di, df = dc_i * g * (one - i), d_previous * load(step.previous_c + at, count) * (one - f)
            do, dg = dh * o * tanh_c * (one - o), dc_i * (one - g * g)
            gates = di, df, do, dg
            store_gates(job.d_gates + first, size, count, gates, 1.0)
            store_gates(job.d_recurrent_term + first, size, count, gates, step.cont[row])
            store(job.dc + at, count, d_previous)
