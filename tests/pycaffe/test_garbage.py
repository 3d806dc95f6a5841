import gc

import pytest

import caffe
from caffe_prototxt.nets import parse_net
from tests.support import inputs, layer, make_net


def test_a_deep_net_is_built_without_repeated_collections():
    definition = parse_net(inputs(x=(1, 2)) + "".join(layer("Scale", "x", "x", name=f"s{n}") for n in range(500)))
    phases = []
    gc.callbacks.append(note := lambda phase, info: phases.append(phase))
    try:
        caffe.Net(definition, caffe.TEST)
    finally:
        gc.callbacks.remove(note)
    assert phases.count("start") <= 2  # one that was due before, and one when it resumes


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_by_a_net_that_fails(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(caffe.CaffeError, match="unknown bottom"):
            make_net(layer("ReLU", "absent", "y"))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
