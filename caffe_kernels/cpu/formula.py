"""The kernel that follows a formula's instructions, each on a block of elements that stays in the first cache."""

from caffe_kernels.cpu.channels import get
from caffe_kernels.cpu.exponential import log, tanh, unbounded_exp
from caffe_kernels.cpu.kernel import kernel, parts
from caffe_kernels.cpu.language import ONE_REGISTER, Vector, inline, select, share, splat, sqrt, store, total
from caffe_kernels.cpu.movement import copy_floats, prefetch_floats
from caffe_kernels.cpu.target import LANES
from caffe_kernels.jobs import INSTRUCTION, Evaluate, Floats, Opcode
from caffe_kernels.sizes import ceil_div

_BLOCK = 256
_OPCODE, _FIRST, _SECOND, _VARIES = range(INSTRUCTION)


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
    if opcode == Opcode.SQRT:
        return sqrt(a)
    if opcode == Opcode.EXP:
        return unbounded_exp(a)
    return log(a) if opcode == Opcode.LOG else tanh(a)


@inline
def combine(opcode: int, a: Floats, b: Floats, result: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store(result + at, LANES, combined(opcode, get(a + at, count - at), get(b + at, count - at)))


@inline
def fill(result: Floats, count: int, value: float) -> None:
    for at in range(0, count, LANES):
        store(result + at, LANES, splat(value, ONE_REGISTER))


@inline
def field(job: Evaluate, slot: int, index: int) -> int:
    return int(job.instructions[INSTRUCTION * slot + index])


@inline
def source(job: Evaluate, slot: int) -> Floats:
    return (job.a, job.b, job.c, job.d, job.e, job.f)[field(job, slot, _FIRST)]


@inline
def block_of(job: Evaluate, slot: int, start: int, scratch: Floats) -> Floats:
    """An instruction's result. An input is read where it lies."""
    return source(job, slot) + start if field(job, slot, _OPCODE) == Opcode.INPUT else scratch + slot * _BLOCK


@inline
def follow(job: Evaluate, slot: int, row: int, start: int, count: int, scratch: Floats) -> None:
    opcode, result = field(job, slot, _OPCODE), scratch + slot * _BLOCK
    if opcode == Opcode.INPUT:
        prefetch_floats(source(job, slot) + (start + 2 * _BLOCK), count)
    elif opcode == Opcode.ROW_INPUT:
        fill(result, count, source(job, slot)[row])
    elif opcode == Opcode.NUMBER:
        fill(result, count, job.instructions[INSTRUCTION * slot + _FIRST])
    else:
        a = block_of(job, field(job, slot, _FIRST), start, scratch)
        b = block_of(job, field(job, slot, _SECOND), start, scratch)
        # Choosing takes longer than these do, so each has a loop of its own.
        if opcode == Opcode.ADD and count == _BLOCK:
            combine(Opcode.ADD, a, b, result, _BLOCK)
        elif opcode == Opcode.SUBTRACT and count == _BLOCK:
            combine(Opcode.SUBTRACT, a, b, result, _BLOCK)
        elif opcode == Opcode.MULTIPLY and count == _BLOCK:
            combine(Opcode.MULTIPLY, a, b, result, _BLOCK)
        else:
            combine(opcode, a, b, result, count)


@inline
def run_stage(job: Evaluate, first: int, last: int, row: int, begin: int, end: int, scratch: Floats) -> float:
    """Returns the sum that the stage ends in, or else writes its result."""
    sums, result = field(job, last, _OPCODE) == Opcode.SUM, 0.0
    for start in range(begin, end, _BLOCK):
        count = min(_BLOCK, end - start)
        for slot in range(first, last if sums else last + 1):
            if start == begin or field(job, slot, _VARIES):
                follow(job, slot, row, start, count, scratch)
        if sums:
            terms, lanes = block_of(job, field(job, last, _FIRST), start, scratch), splat(0, ONE_REGISTER)
            for at in range(0, count, LANES):
                lanes += get(terms + at, count - at)
            result += total(lanes)
        else:
            prefetch_floats(job.y + (start + 2 * _BLOCK), count)
            copy_floats(block_of(job, last, start, scratch), job.y + start, count)
    return result


@kernel(
    tasks=lambda job: parts(job.rows * ceil_div(job.channels, job.piece), job.piece),
    scratch=lambda job: job.length * _BLOCK,
)
def evaluate(job: Evaluate, task: int, tasks: int, scratch: Floats) -> None:
    pieces = ceil_div(job.channels, job.piece)
    for piece in share(job.rows * pieces, task, tasks):
        row, first = piece // pieces, 0
        begin = row * job.channels + piece % pieces * job.piece
        end = min(begin + job.piece, (row + 1) * job.channels)
        for last in range(job.length):
            sums = field(job, last, _OPCODE) == Opcode.SUM
            if sums or last == job.length - 1:
                result, first = run_stage(job, first, last, row, begin, end, scratch), last + 1
                if first < job.length:
                    fill(scratch + last * _BLOCK, min(_BLOCK, end - begin), result)
                elif sums:
                    job.y[piece] = result
