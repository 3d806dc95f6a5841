"""Running one layer, or a small net, on given arrays."""

import numpy as np
import pytest

from caffe import CaffeError
from tests.support import inputs, layer, make_net, normal

both_paths = pytest.mark.parametrize("tuned", [True, False], ids=["tuned", "plain"])
X = 4 * normal(2, 8, 4, 6)


def run(net, dy=None, **arrays):
    """The one output, and the diff of x."""
    (y,) = net.forward(**{name: np.array(values, np.float32) for name, values in arrays.items()}).values()
    y = y.copy()
    if dy is not None:
        net.blobs[net.outputs[0]].diff[...] = dy
    return y, net.backward()["x"]


def layer_net(kind, param, *, tops="y", **arrays):
    return make_net(inputs(**{name: x.shape for name, x in arrays.items()}), layer(kind, " ".join(arrays), tops, param))


def run_layer(kind, param="", **arrays):
    return layer_net(kind, param, **arrays).forward(**arrays)["y"]


def assert_refused(kind, param, complaint):
    with pytest.raises(CaffeError, match=f"layer 'y'.*{complaint}"):
        layer_net(kind, param, x=X)
