"""Solver definitions, from a file to a SolverParameter in the current syntax."""

from caffe_prototxt.errors import StrPath, located, require
from caffe_prototxt.schema import SolverParameter
from caffe_prototxt.text import parse_text, read_text
from caffe_prototxt.upgrade import upgrade_net

_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # by the numbers of the older enum


def read_solver(path: StrPath) -> SolverParameter:
    """The nets inside it are upgraded too. Paths, `snapshot_prefix` among them, stay as they are written."""
    return parse_solver(read_text(path), path)


def parse_solver(text: str, source: StrPath = "<text>") -> SolverParameter:
    solver = parse_text(text, SolverParameter(), source)
    with located(source):
        require(solver.ListFields(), "the solver is empty")
        if solver.HasField("solver_type"):
            require(not solver.HasField("type"), "give type or the older solver_type, not both")
            solver.type = _TYPES[solver.solver_type]
            solver.ClearField("solver_type")
        for net in (solver.net_param, solver.train_net_param, *solver.test_net_param):
            if net.ListFields():
                upgrade_net(net)
    return solver
