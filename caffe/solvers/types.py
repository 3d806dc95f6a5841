"""The six solvers. Their arithmetic is in caffe_kernels/rules.py."""

import math
from typing import Any

from caffe.solvers.definition import Definition, read_definition
from caffe.solvers.solver import Solver
from caffe_kernels import rules
from caffe_prototxt.errors import StrPath, located, require, suggestion
from caffe_prototxt.schema import SolverParameter


class SGDSolver(Solver):
    type, rule = "SGD", rules.SGD


class NesterovSolver(SGDSolver):
    type, rule = "Nesterov", rules.NESTEROV


class AdaGradSolver(SGDSolver):
    type, rule = "AdaGrad", rules.ADAGRAD

    def _check(self) -> None:
        require(not self.param.momentum, f"{self.type} takes no momentum; remove it")


class RMSPropSolver(SGDSolver):
    type, rule = "RMSProp", rules.RMSPROP

    def _check(self) -> None:
        require(not self.param.momentum, f"{self.type} takes no momentum; remove it")
        require(0 <= self.param.rms_decay < 1, "rms_decay must be at least 0 and below 1")

    def _adjust(self, numbers: rules.Hyperparameters) -> rules.Hyperparameters:
        return numbers._replace(square_decay=self.param.rms_decay)


class AdaDeltaSolver(SGDSolver):
    type, rule = "AdaDelta", rules.ADADELTA


class AdamSolver(SGDSolver):
    type, rule = "Adam", rules.ADAM

    def _check(self) -> None:
        for name in ("momentum", "momentum2"):
            require(0 <= getattr(self.param, name) < 1, f"Adam's {name} must be at least 0 and below 1")

    def _adjust(self, numbers: rules.Hyperparameters) -> rules.Hyperparameters:
        param, steps = self.param, self.iter + 1
        correction = math.sqrt(1 - param.momentum2**steps) / (1 - param.momentum**steps)
        return numbers._replace(rate=numbers.rate * correction, square_decay=param.momentum2)


_CLASSES: list[type[Solver]] = [SGDSolver, NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver]
_TYPES = {solver.type: solver for solver in _CLASSES}


def get_solver(solver_file: StrPath | SolverParameter | Definition, **options: Any) -> Solver:
    """The solver of the type that the file names. The options are those of `Solver`."""
    definition = read_definition(solver_file)
    with located(definition.source):
        name = definition.param.type
        hint = suggestion(name, _TYPES) or f"; there are {', '.join(_TYPES)}"
        require(name in _TYPES, f"unknown solver type '{name}'{hint}")
    return _TYPES[name](definition, **options)
