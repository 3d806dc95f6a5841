import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from tests.support import assert_close, inputs, layer, make_net, normal

DOUBLE = layer("Power", "x", "y", "power_param { scale: 2 }")


@given(st.integers(1, 5), st.integers(1, 12))
def test_forward_all_takes_any_length(batch, length):
    net, x = make_net(inputs(x=(batch, 3)), DOUBLE, layer("Reduction", "y", "total")), normal(length, 3)
    found = net.forward_all(blobs=["y"], x=x)
    assert np.array_equal(found["y"], 2 * x)
    assert_close(found["total"], [2 * x[start : start + batch].sum() for start in range(0, length, batch)], floor=1)


def test_forward_all_refuses_unequal_lengths():
    net = make_net(inputs(a=(2, 1), b=(2, 1)), layer("Eltwise", "a b", "c"))
    with pytest.raises(caffe.CaffeError, match="one length"):
        net.forward_all(a=np.ones((4, 1)), b=np.ones((3, 1)))
