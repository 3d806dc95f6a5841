"""The kernel that follows a formula's instructions, each on a block of elements that stays in the first cache."""

from caffe_kernels.cpu.channels import get
from caffe_kernels.cpu.exponential import exp, tanh
from caffe_kernels.cpu.kernel import kernel
from caffe_kernels.cpu.language import ONE_REGISTER, Vector, inline, select, share, splat, store
from caffe_kernels.cpu.movement import copy_floats
from caffe_kernels.cpu.target import LANES
from caffe_kernels.jobs import MOST_INSTRUCTIONS, Evaluate, Floats, Opcode

_BLOCK = 256


@inline
def combined(opcode: int, a: Vector, b: Vector) -> Vector:
    zero = splat(0, ONE_REGISTER)
    if opcode == Opcode.ADD:
        return a + b
    if opcode == Opcode.SUBTRACT:
        return a - b
    if opcode == Opcode.MULTIPLY:
        return a * b
    if opcode == Opcode.DIVIDE:
        return a / b
    if opcode == Opcode.MAXIMUM:
        return select((a > b) | (a != a), a, b)
    if opcode == Opcode.MINIMUM:
        return select((a < b) | (a != a), a, b)
    if opcode == Opcode.GREATER:
        return select(a > b, 1, zero)
    if opcode == Opcode.NOT_BELOW:
        return select((a > b) | (a == b), 1, zero)
    return exp(a) if opcode == Opcode.EXP else tanh(a)


@kernel(scratch=lambda job: MOST_INSTRUCTIONS * _BLOCK)
def evaluate(job: Evaluate, task: int, tasks: int, scratch: Floats) -> None:
    rows = share(job.rows, task, tasks)
    begin, end = rows.start * job.channels, rows.stop * job.channels
    for start in range(begin, end, _BLOCK):
        count = min(_BLOCK, end - start)
        for index in range(job.length):
            instruction, result = job.instructions + 3 * index, scratch + index * _BLOCK
            opcode, first, second = int(instruction[0]), instruction[1], instruction[2]
            if opcode == Opcode.INPUT:
                source = (job.a, job.b, job.c, job.d, job.e)[int(first)]
                if source:
                    copy_floats(source + start, result, count)
            elif opcode != Opcode.NUMBER:
                a, b = scratch + int(first) * _BLOCK, scratch + int(second) * _BLOCK
                for at in range(0, _BLOCK, LANES):
                    store(result + at, LANES, combined(opcode, get(a + at, LANES), get(b + at, LANES)))
            elif start == begin:
                for at in range(_BLOCK):
                    result[at] = first
        copy_floats(scratch + (job.length - 1) * _BLOCK, job.y + start, count)
