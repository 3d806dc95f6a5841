"""From a Python function of operators and ufuncs to a CUDA function, by running it on symbols."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_EXPRESSIONS: dict[np.ufunc, str] = {
    np.add: "{} + {}",
    np.subtract: "{} - {}",
    np.multiply: "{} * {}",
    np.divide: "{} / {}",
    np.greater_equal: "{} >= {}",
    np.absolute: "fabsf({})",
    np.fmin: "fminf({}, {})",
    np.sqrt: "sqrtf({})",
    np.sign: "({0} > 0) - ({0} < 0)",
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """A float variable. Computing with it adds a statement to `lines`."""

    def __init__(self, name: str, lines: list[str]) -> None:
        self.name, self.lines = name, lines

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> "Symbol":
        operands = (each.name if isinstance(each, Symbol) else f"{float(each)!r}f" for each in inputs)
        result = Symbol(f"v{len(self.lines)}", self.lines)
        self.lines.append(f"const float {result.name} = {_EXPRESSIONS[ufunc].format(*operands)};")
        return result

    def __getitem__(self, index: int) -> "Symbol":
        return Symbol(f"{self.name}[{index}]", self.lines)


def device_function(name: str, scalars: int, function: Callable[..., Sequence[Any]]) -> str:
    """`function` takes so many scalars and then an array. Its results go to a last argument, `out`."""
    lines: list[str] = []
    names = [f"x{index}" for index in range(scalars)]
    results = function(*(Symbol(each, lines) for each in (*names, "array")))
    lines += [f"out[{index}] = {result.name};" for index, result in enumerate(results)]
    parameters = ", ".join([*(f"float {each}" for each in names), "const float* array", "float* out"])
    return "\n  ".join([f"__device__ inline void {name}({parameters}) {{", *lines]) + "\n}"
