"""The learning rate's policies."""

from collections.abc import Callable

import numpy as np

from caffe_prototxt.errors import CaffeError, require, suggestion
from caffe_prototxt.schema import SolverParameter

# The factor on base_lr, given the solver, the iteration and current_step. Unlike `**`, np.power cannot raise.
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
    policy = param.lr_policy
    if policy not in _POLICIES:
        known = f"; there are {', '.join(_POLICIES)}"
        require(policy, f"lr_policy is missing{known}")
        raise CaffeError(f"unknown lr_policy '{policy}'{suggestion(policy, _POLICIES) or known}")
    # A power of a negative gamma changes its sign. A sigmoid decays only with a negative one.
    require(policy not in ("step", "multistep", "exp") or param.gamma >= 0, "gamma cannot be negative")
    require(policy != "inv" or param.gamma * (param.max_iter - 1) > -1, "1 + gamma * iteration must stay above 0")
    require(policy != "step" or param.stepsize > 0, "lr_policy 'step' needs a stepsize above 0")
    require(policy != "poly" or param.max_iter > 0, "lr_policy 'poly' needs a max_iter above 0")


def current_step(param: SolverParameter, iteration: int, before: int) -> int:
    """How often the rate has been lowered. As in Caffe, `multistep` lowers it at most once in an iteration."""
    if param.lr_policy == "step":
        return iteration // param.stepsize
    due = param.lr_policy == "multistep" and before < len(param.stepvalue) and iteration >= param.stepvalue[before]
    return before + due


def learning_rate(param: SolverParameter, iteration: int, steps: int) -> float:
    with np.errstate(all="ignore"):
        return param.base_lr * float(_POLICIES[param.lr_policy](param, iteration, steps))
