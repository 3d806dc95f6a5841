"""Traced code as a CUDA function."""

import numpy as np

from caffe_kernels.symbols import Code, Leaf, Operation, Stage

_SPELLING: dict[Operation, str] = {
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
    np.maximum: "larger(v{}, v{})",
    np.minimum: "smaller(v{}, v{})",
    np.fmin: "fminf(v{}, v{})",
    np.greater: "v{} > v{}",
    np.greater_equal: "v{} >= v{}",
    np.where: "v{} ? v{} : v{}",
    np.sqrt: "sqrtf(v{})",
    np.exp: "expf(v{})",
    np.log: "logf(v{})",
    np.tanh: "tanhf(v{})",
}


def formula_preamble(code: Code) -> str:
    """What formula.cu begins with."""

    def places(leaf: Leaf) -> set[int]:
        return {each.operands[0] for stage in code.stages for each in stage if each.operation is leaf}

    sizes = {
        "STAGES": len(code.stages),
        "SUMMED": code.summed,
        "NUMBERS": len(places(Leaf.NUMBER)),
        "BY_ELEMENT": sum(1 << place for place in places(Leaf.ELEMENT)),
    }
    return "\n".join([*(f"constexpr int {name} = {size};" for name, size in sizes.items()), device_function(code)])


def device_function(code: Code) -> str:
    """`follow(stage, leaves)` gives a stage's result. Call it with a constant, so that only that stage is left."""
    cases = [f"case {index}: {{ {_statements(stage)} }}" for index, stage in enumerate(code.stages)]
    head = "template <class Leaves> __device__ __forceinline__ float follow(int stage, const Leaves& leaves) {"
    return "\n".join([head, "switch (stage) { default:", *cases, "}}"])


def _statements(stage: Stage) -> str:
    statements = "".join(f"const float v{slot} = {each.spelled(_SPELLING)}; " for slot, each in enumerate(stage))
    return f"{statements}return v{len(stage) - 1};"
