"""Generating CUDA code: compile-time constants, and the device function for code traced from Python (symbols.py)."""

import numpy as np

from caffe_kernels.encoding import leaves
from caffe_kernels.jobs import Job
from caffe_kernels.symbols import Code, Leaf, Operation, Stage

_EXPRESSIONS: dict[Operation, str] = {
    Leaf.ELEMENT: "leaves.element({})",
    Leaf.ROW: "leaves.of_row({})",
    Leaf.WHOLE: "leaves.of_whole({})",
    Leaf.NUMBER: "leaves.numbers[{}]",
    Leaf.SUM: "leaves.sums[{}]",
    np.add: "v{} + v{}",
    np.subtract: "v{} - v{}",
    np.multiply: "v{} * v{}",
    np.divide: "v{} / v{}",
    np.absolute: "fabsf(v{})",
    np.maximum: "max_nan(v{}, v{})",
    np.minimum: "min_nan(v{}, v{})",
    np.fmin: "fminf(v{}, v{})",
    np.greater: "v{} > v{}",
    np.greater_equal: "v{} >= v{}",
    np.where: "v{} ? v{} : v{}",
    np.sqrt: "sqrtf(v{})",
    np.exp: "expf(v{})",
    np.log: "logf(v{})",
    np.tanh: "tanhf(v{})",
}


def constexprs(*fields: Job, **constants: int) -> str:
    """Define each keyword argument, and in capitals each field of the named tuples, as a compile-time constant."""
    constants |= {name.upper(): value for each in fields for name, _, value in leaves(each)}
    return "".join(f"constexpr int {name} = {int(value)};\n" for name, value in constants.items())


def formula_preamble(code: Code) -> str:
    """The constants and the function that formula.cu needs."""

    def indices_of(leaf: Leaf) -> set[int]:
        return {each.operands[0] for stage in code.stages for each in stage if each.operation is leaf}

    numbers, by_element = len(indices_of(Leaf.NUMBER)), sum(1 << index for index in indices_of(Leaf.ELEMENT))
    constants = constexprs(STAGES=len(code.stages), SUMMED=code.summed, NUMBERS=numbers, BY_ELEMENT=by_element)
    return constants + device_function(code)


def device_function(code: Code) -> str:
    """`traced(stage, leaves)` gives a stage's result. With a constant stage, the compiler drops the other cases."""
    cases = [f"case {index}: {{ {_statements(stage)} }}" for index, stage in enumerate(code.stages)]
    head = "template <class Leaves> __device__ __forceinline__ float traced(int stage, const Leaves& leaves) {"
    return "\n".join([head, "switch (stage) { default:", *cases, "}}"])


def _statements(stage: Stage) -> str:
    statements = "".join(f"const float v{slot} = {each.spelled(_EXPRESSIONS)}; " for slot, each in enumerate(stage))
    return f"{statements}return v{len(stage) - 1};"
