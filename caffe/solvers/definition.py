"""Reads a solver's definition and validates its fields."""

import os
from pathlib import Path
from typing import NamedTuple

from caffe.solvers.rates import check_policy
from caffe_prototxt.errors import CaffeError, StrPath, require
from caffe_prototxt.schema import SolverParameter
from caffe_prototxt.solvers import read_solver
from caffe_prototxt.strings import as_path
from caffe_prototxt.syntax.fork_fields import unimplemented_fields


class Definition(NamedTuple):
    param: SolverParameter
    source: str = "the solver"  # what errors call it
    default_prefix: Path = Path("solver")

    @property
    def snapshot_prefix(self) -> str:
        """As in Caffe, the solver file's name stands in for a prefix that is missing or is a folder."""
        prefix = as_path(self.param.snapshot_prefix)
        if prefix.endswith(("/", os.sep)) or (prefix and Path(prefix).is_dir()):
            return str(Path(prefix, self.default_prefix.name))
        return prefix or str(self.default_prefix)


def read_definition(given: StrPath | SolverParameter | Definition) -> Definition:
    if isinstance(given, Definition):
        return given
    if isinstance(given, SolverParameter):
        return Definition(given)
    return Definition(read_solver(given), os.fspath(given), Path(given).with_suffix(""))


def check(param: SolverParameter) -> None:
    foreign = list(unimplemented_fields(param))
    require(not foreign, f"training is not supported with these fields of Caffe's forks: {', '.join(foreign)}")
    require(param.solver_data_type == SolverParameter().solver_data_type, "only FLOAT is supported as solver_data_type")
    if param.max_iter > 0:  # As in Caffe, a solver that only tests, or only holds nets, needs no rate.
        check_update(param)
    for name in ("iter_size", "average_loss"):
        require(getattr(param, name) >= 1, f"{name} must be at least 1")
    for name in ("max_iter", "display", "snapshot", "test_interval"):
        require(getattr(param, name) >= 0, f"{name} cannot be negative")


def check_update(param: SolverParameter) -> None:
    check_policy(param)
    if param.weight_decay and (kind := param.regularization_type) not in ("L1", "L2"):
        raise CaffeError(f"regularization_type must be 'L1' or 'L2', not '{kind}'")
