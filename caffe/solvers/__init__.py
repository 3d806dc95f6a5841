"""Training: pycaffe's solvers."""

# ruff: noqa: F401
# mypy: implicit-reexport
from caffe.solvers.solver import Solver
from caffe.solvers.types import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    get_solver,
)
