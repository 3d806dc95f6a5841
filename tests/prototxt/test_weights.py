import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import NetParameter, Type
from caffe_prototxt.weights import read_weights, write_caffemodel
from tests.prototxt.support import LAYERS, SMALL
from tests.support import inputs, layer, make_net


@given(st.lists(st.tuples(st.integers(0, 60), st.binary(max_size=3)), min_size=1, max_size=3))
def test_a_damaged_caffemodel_gives_its_values_or_a_clear_error(tmp_path_factory, changes):
    path = tmp_path_factory.mktemp("damaged") / "w"
    write_caffemodel(path, "net", LAYERS)
    content = bytearray(path.read_bytes())
    for place, replacement in changes:
        content[place : place + 1] = replacement
    path.write_bytes(content)
    with contextlib.suppress(CaffeError):
        assert sum(blob.data.nbytes for blobs in read_weights(path).values() for blob in blobs) < len(content)
    with contextlib.suppress(CaffeError):
        assert read_net(path).layer


def test_weights_of_every_age_are_read_whatever_a_fork_added(tmp_path):
    net = NetParameter(layer=[{"name": "new", "blobs": [SMALL]}, {"name": "none"}])
    net.layers.add(name="v1", blobs=[SMALL, SMALL])
    net.layers.add(layer={"name": "v0", "blobs": [SMALL]})
    # A layer whose field 106 is not the ConvolutionParameter that BVLC's schema expects.
    forked = b"\x0a\x04fork" + b"\xd2\x06\x02\xff\xff" + b"\x3a" + bytes([SMALL.ByteSize()]) + SMALL.SerializeToString()
    (tmp_path / "w").write_bytes(net.SerializeToString() + b"\xa2\x06" + bytes([len(forked)]) + forked)
    found = {name: [blob.data.tolist() for blob in blobs] for name, blobs in read_weights(tmp_path / "w").items()}
    assert found == {"new": [[1, 2]], "v1": [[1, 2], [1, 2]], "v0": [[1, 2]], "fork": [[1, 2]]}


def test_a_file_cut_inside_a_layer_is_refused(tmp_path):
    whole = NetParameter(layer=[{"name": "a", "blobs": [SMALL]}]).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "w").write_bytes(whole[:length])
        with pytest.raises(CaffeError, match="cut short"):
            read_weights(tmp_path / "w")


@pytest.mark.parametrize(("name", "dtype"), [("FLOAT16", "<f2"), ("FLOAT", "<f4"), ("DOUBLE", "<f8")])
def test_nvcaffes_raw_weights(name, dtype, tmp_path):
    values, weights = np.array([1.5, -2, 0.25], dtype), NetParameter()
    weights.layer.add(name="y").blobs.add(shape={"dim": [3]}, raw_data_type=Type.Value(name), raw_data=values.tobytes())
    (tmp_path / "w.caffemodel").write_bytes(weights.SerializeToString())
    net = make_net("default_forward_type: FLOAT16", inputs(x=(1, 3)), layer("Bias", "x", "y", "forward_math: FLOAT16"))
    net.copy_from(tmp_path / "w.caffemodel")
    assert net.forward()["y"].tolist() == [[1.5, -2, 0.25]]
