"""Solver definitions, from a file to a SolverParameter in the current syntax."""

from pathlib import Path

from caffe_prototxt.errors import StrPath, located, require
from caffe_prototxt.file_types import HEAD_BYTES, is_binary, refuse_wrong_file_type
from caffe_prototxt.schema import SolverParameter
from caffe_prototxt.syntax.text import decode_text, parse_known
from caffe_prototxt.syntax.unsupported import refuse
from caffe_prototxt.syntax.upgrade import upgrade_net

_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")  # by the numbers of the older enum


def read_solver(path: StrPath) -> SolverParameter:
    """The nets inside it are upgraded too. Paths, `snapshot_prefix` among them, stay as they are written."""
    with located(path), Path(path).open("rb") as file:
        refuse_wrong_file_type(head := file.peek(HEAD_BYTES))
        require(not is_binary(head), "this is a binary file, such as weights or a snapshot; a solver is text")
        text = decode_text(file)
    return parse_solver(text, path)


def parse_solver(text: str, source: StrPath = "<text>") -> SolverParameter:
    solver = SolverParameter()
    with located(source):
        unknown = parse_known(text, solver, source)
        top_level = {each.finding.name for each in unknown if each.owner == solver.DESCRIPTOR.name}
        require(top_level.isdisjoint(("layer", "layers")), "this is a net, not a solver; name it in a solver's 'net'")
        refuse(each.finding for each in unknown)
        require(solver.ListFields(), "the solver is empty")
        if solver.HasField("solver_type"):
            require(not solver.HasField("type"), "give type or the older solver_type, not both")
            solver.type = _TYPES[solver.solver_type]
            solver.ClearField("solver_type")
        for net in (solver.net_param, solver.train_net_param, *solver.test_net_param):
            if net.ListFields():
                upgrade_net(net)
    return solver
