import pytest

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.nets import parse_net
from caffe_prototxt.schema import SolverParameter
from caffe_prototxt.solvers import parse_solver


def test_a_solver_and_the_nets_inside_it_are_upgraded():
    old = "layers { name: 'act' type: RELU }"
    solver = parse_solver(f"solver_type: RMSPROP net_param {{ {old} }} test_net_param {{ {old} }}")
    assert solver == SolverParameter(type="RMSProp", net_param=parse_net(old), test_net_param=[parse_net(old)])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\nbase_rl: 1", ":2:1: SolverParameter has no field 'base_rl'; did you mean 'base_lr'"),
        ("solver_mode: gpu", "did you mean 'GPU'"),
        ("solver_type: ADAM type: 'Adam'", "not both"),
        ("snapshot_prefix: 'models\\first'", "forward slashes"),
        ("# nothing", "empty"),
    ],
)
def test_a_solvers_mistakes_are_named(text, complaint):
    with pytest.raises(CaffeError, match=complaint):
        parse_solver(text)
