import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from tests.solvers.support import make_solver, weights_of
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal

LAYERS = [
    inputs(x=(2, 3, 4, 4)),
    conv("x", "conv", 5),
    layer("BatchNorm", "conv", "norm"),
    layer("Scale", "norm", "scale"),
    dense("scale", "y", 2, "loss_weight: 1"),
]
ACTIONS = st.tuples(st.sampled_from(["forward", "read", "edit", "hold", "write held", "step"]), st.integers(0, 2))


@given(st.lists(ACTIONS, min_size=4, max_size=14))
def test_a_net_computes_with_the_shared_weights_of_that_moment(device, in_tmp, actions):
    """Each pass is judged by a plain net that is given a copy of the weights."""
    solver = make_solver(layers=LAYERS)
    nets, judge = [solver.net, make_net(*LAYERS), make_net(*LAYERS)], make_net(*LAYERS, tuned=False)
    held, expected, x = [], {}, normal(2, 3, 4, 4)
    solver.net.forward(x=x)
    nets[1].forward()
    nets[2].share_with(nets[0])
    solver.share_weights(nets[1])
    for action, which in [*actions, ("forward", 1), ("read", 1), ("read", 2)]:
        net = nets[which]
        if action == "forward":
            net.forward(x=x)
            for name, blobs in solver.net.params.items():
                for own, blob in zip(judge.params[name], blobs, strict=True):
                    own.data[...] = blob.cpu_data()
            expected[which] = {name: array.copy() for name, array in judge.forward(["conv"], x=x).items()}
        elif action == "read" and which and which in expected:
            for name, array in expected[which].items():
                assert_close(net.blobs[name].cpu_data(), array, 1e-3, name)
        elif action == "edit":
            net.params["conv"][0].data[...] *= -1.1
        elif action == "hold":
            held.append(net.params["conv"][0].data)
        elif action == "write held" and held:
            held[which % len(held)][...] += 0.1
        elif action == "step":
            solver.step(1 + which)


def test_diffs_stay_apart(device):
    source, net = make_net(FORCE, *LAYERS), make_net(FORCE, *LAYERS)
    net.share_with(source)
    net.forward(x=normal(2, 3, 4, 4))
    net.backward()
    assert weights_of(net, "diff").any() and not weights_of(source, "diff").any()


def test_a_mismatch_names_the_layer_and_changes_nothing():
    source, net = make_net(*LAYERS), make_net(*LAYERS[:-1], dense("scale", "y", 3))
    before = weights_of(net)
    with pytest.raises(caffe.CaffeError, match=r"layer 'y' .* its parameters are 3x80, 3, but 2x80, 2 in"):
        net.share_with(source)
    assert np.array_equal(weights_of(net), before)
