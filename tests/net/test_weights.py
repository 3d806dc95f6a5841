import numpy as np
import pytest

import caffe
from caffe import CaffeError
from caffe_prototxt.schema import NetParameter
from tests.support import ROOT, assert_close, dense, inputs, layer, make_net

FROM_CAFFE = ROOT / "tests" / "from_caffe"
X = inputs(x=(1, 2))

both_formats = pytest.mark.parametrize("save", [caffe.Net.save, caffe.Net.save_hdf5])


def values(net):
    return {name: [blob.data.tolist() for blob in blobs] for name, blobs in net.params.items()}


@pytest.mark.parametrize("file", ["weighted.caffemodel", "weighted.h5"])
def test_weights_that_caffe_wrote_give_its_output(file, device):
    model, weights = FROM_CAFFE / "weighted.prototxt", FROM_CAFFE / file
    later = caffe.Net(model, caffe.TEST)
    later.forward()
    later.copy_from(weights)
    for net in (caffe.Net(model, weights, caffe.TEST), caffe.Net(model, caffe.TEST, weights=weights), later):
        assert_close(net.forward(x=np.ones((1, 2, 3, 3)))["y"], np.load(FROM_CAFFE / "weighted.npy"))


def test_a_saved_caffemodel_holds_the_blobs_that_caffe_saved(tmp_path):
    caffe.Net(FROM_CAFFE / "weighted.prototxt", FROM_CAFFE / "weighted.caffemodel", caffe.TEST).save(tmp_path / "ours")
    ours, theirs = (
        NetParameter.FromString(path.read_bytes()) for path in (tmp_path / "ours", FROM_CAFFE / "weighted.caffemodel")
    )
    assert [(each.name, each.type, list(each.blobs)) for each in ours.layer] == [
        (each.name, each.type, list(each.blobs)) for each in theirs.layer
    ]


@both_formats
@pytest.mark.parametrize("precision", ["fp32", "fp64"])
def test_any_layer_name_survives_saving(save, precision, tmp_path):
    names = ["a", "a/0", "a/b", "/", ".", "ü"]
    lines = [X, *(dense("x", f"y{index}", 2, name=name) for index, name in enumerate(names))]
    lines.append(layer("PReLU", "x", "scalar", "prelu_param { channel_shared: true filler { type: 'uniform' } }"))
    first = make_net(*lines, precision=precision)
    save(first, tmp_path / "weights")
    assert values(make_net(*lines, weights=tmp_path / "weights", precision=precision)) == values(first)


@both_formats
def test_duplicate_names_are_refused_only_where_they_own_parameters(save, tmp_path):
    save(make_net(X, dense("x", "a", 1, name="f"), layer("ReLU", "a", "b", name="f")), tmp_path / "weights")
    twice = make_net(X, dense("x", "a", 1, name="f"), dense("a", "b", 1, name="f"))
    assert twice.forward()["b"].shape == (1, 1)
    for use in (save, caffe.Net.copy_from):
        with pytest.raises(CaffeError, match="several layers named 'f'"):
            use(twice, tmp_path / "weights")


def test_layers_left_without_weights_are_listed_and_no_match_at_all_fails(tmp_path, caplog):
    make_net(X, dense("x", "a", 1)).save(tmp_path / "weights")
    make_net(X, dense("x", "a", 1), dense("a", "new", 1), weights=tmp_path / "weights")
    assert "has no weights for 'new'" in caplog.text
    with pytest.raises(CaffeError, match="weights for no layer of this net; it names 'a'"):
        make_net(X, dense("x", "b", 1), weights=tmp_path / "weights")
    (tmp_path / "empty").touch()
    with pytest.raises(CaffeError, match="weights for no layer"):
        make_net(X, dense("x", "a", 1), weights=tmp_path / "empty")


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    make_net(X, dense("x", "a", 1), dense("a", "b", 3)).save(tmp_path / "weights")
    net = make_net(X, dense("x", "a", 1), dense("a", "b", 4))
    before = values(net)
    with pytest.raises(CaffeError, match=r"weights: layer 'b' \(InnerProduct\): the stored shape is 3x1, but 4x1"):
        net.copy_from(tmp_path / "weights")
    assert values(net) == before


def test_blobs_in_the_definition_are_its_weights():
    net = make_net(
        X, layer("PReLU", "x", "y", "prelu_param { channel_shared: true } blobs { shape { dim: 1 } data: 0.5 }")
    )
    assert net.forward(x=np.array([[-2, 2]]))["y"].tolist() == [[-1, 2]]
