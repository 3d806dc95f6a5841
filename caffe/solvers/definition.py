"""What a solver file asks for: whether it makes sense, and which nets it names."""

import os
from pathlib import Path
from typing import NamedTuple

from caffe.solvers.rates import check_policy
from caffe_prototxt.errors import StrPath, require
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import NetParameter, NetState, SolverParameter
from caffe_prototxt.solvers import read_solver

_FIRST_UNSUPPORTED_FIELD = 2000  # From here on, the forks' fields change what training computes.


class Definition(NamedTuple):
    param: SolverParameter
    source: str = "the solver"  # what errors call it
    default_prefix: Path = Path("solver")

    @property
    def snapshot_prefix(self) -> str:
        """As in Caffe, the solver file's name stands in for a prefix that is missing or is a folder."""
        prefix = self.param.snapshot_prefix
        if prefix.endswith(("/", os.sep)) or (prefix and Path(prefix).is_dir()):
            return str(Path(prefix, self.default_prefix.name))
        return prefix or str(self.default_prefix)


class NetDefinition(NamedTuple):
    net: NetParameter
    source: str
    state: NetState  # the net's own, with the solver's over it


def read_definition(given: StrPath | SolverParameter | Definition) -> Definition:
    if isinstance(given, Definition):
        return given
    if isinstance(given, SolverParameter):
        return Definition(given)
    return Definition(read_solver(given), os.fspath(given), Path(given).with_suffix(""))


def check(param: SolverParameter) -> None:
    for field, value in param.ListFields():
        harmless = field.number < _FIRST_UNSUPPORTED_FIELD or value == field.default_value
        require(harmless, f"{field.name} belongs to a fork of Caffe, and training with it is not supported")
    require(param.solver_data_type == SolverParameter().solver_data_type, "only FLOAT is supported as solver_data_type")
    check_policy(param)
    for name in ("iter_size", "average_loss"):
        require(getattr(param, name) >= 1, f"{name} must be at least 1")
    for name in ("max_iter", "display", "snapshot", "test_interval"):
        require(getattr(param, name) >= 0, f"{name} cannot be negative")
    kind = param.regularization_type
    require(kind in ("L1", "L2"), f"regularization_type must be 'L1' or 'L2', not '{kind}'")


def train_net(definition: Definition) -> NetDefinition:
    param, fields = definition.param, ("net", "net_param", "train_net", "train_net_param")
    given = [name for name in fields if param.HasField(name)]  # type: ignore[arg-type]
    require(len(given) == 1, f"give the net to train in exactly one of {', '.join(fields)}")
    return _net(getattr(param, given[0]), given[0], param.train_state)


def test_nets(definition: Definition) -> list[NetDefinition]:
    """Those given as such, and then the general net once for each test_iter that is left."""
    param = definition.param
    nets: list[str | NetParameter] = [*param.test_net_param, *param.test_net]
    if param.HasField("net") or param.HasField("net_param"):
        nets += [param.net or param.net_param] * (len(param.test_iter) - len(nets))
    require(len(param.test_iter) == len(nets), f"give one test_iter for each test net, of which there are {len(nets)}")
    require(min(param.test_iter, default=0) >= 0, "test_iter cannot be negative")
    require(len(param.test_state) in (0, len(nets)), "give one test_state for each test net, or none")
    require(not nets or param.test_interval > 0, "testing needs a test_interval above 0")
    states = param.test_state or [NetState()] * len(nets)
    return [_net(net, f"test net #{index}", state) for index, (net, state) in enumerate(zip(nets, states, strict=True))]


def weight_files(param: SolverParameter) -> list[str]:
    return [path.strip() for paths in param.weights for path in paths.split(",") if path.strip()]


def _net(given: str | NetParameter, name: str, solvers_state: NetState) -> NetDefinition:
    net, source = (read_net(given), given) if isinstance(given, str) else (given, name)
    state = NetState()
    state.MergeFrom(net.state)
    state.MergeFrom(solvers_state)
    return NetDefinition(net, source, state)
