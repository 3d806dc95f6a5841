"""The learning rate's policies."""

from collections.abc import Callable

import numpy as np

from caffe_prototxt.errors import require, suggestion
from caffe_prototxt.schema import SolverParameter

# The share of base_lr, from the parameters, the iteration and the steps taken down. NumPy's powers never raise.
_POLICIES: dict[str, Callable[[SolverParameter, float, float], float]] = {
    "fixed": lambda p, iteration, steps: 1,
    "step": lambda p, iteration, steps: np.power(p.gamma, steps),
    "multistep": lambda p, iteration, steps: np.power(p.gamma, steps),
    "exp": lambda p, iteration, steps: np.power(p.gamma, iteration),
    "inv": lambda p, iteration, steps: np.power(1 + p.gamma * iteration, -p.power),
    "poly": lambda p, iteration, steps: np.power(max(1 - iteration / p.max_iter, 0.0), p.power),
    "sigmoid": lambda p, iteration, steps: 1 / (1 + np.exp(-p.gamma * (iteration - p.stepsize))),
}


def check_policy(param: SolverParameter) -> None:
    policy, known = param.lr_policy, f"; there are {', '.join(_POLICIES)}"
    require(policy, f"lr_policy is missing{known}")
    require(policy in _POLICIES, f"unknown lr_policy '{policy}'{suggestion(policy, _POLICIES) or known}")
    require(policy in ("fixed", "poly") or param.gamma >= 0, "gamma cannot be negative")
    require(policy not in ("step", "sigmoid") or param.stepsize > 0, f"lr_policy '{policy}' needs a stepsize above 0")
    require(policy != "poly" or param.max_iter > 0, "lr_policy 'poly' needs a max_iter above 0")


def steps_down(param: SolverParameter, iteration: int, before: int) -> int:
    """Caffe's current_step. As there, `multistep` goes down at most once in an iteration."""
    if param.lr_policy == "step":
        return iteration // param.stepsize
    due = param.lr_policy == "multistep" and before < len(param.stepvalue) and iteration >= param.stepvalue[before]
    return before + due


def learning_rate(param: SolverParameter, iteration: int, steps: int) -> float:
    with np.errstate(all="ignore"):
        return param.base_lr * float(_POLICIES[param.lr_policy](param, iteration, steps))
