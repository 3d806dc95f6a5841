import copy

import pytest

import caffe
from caffe import layers as L
from caffe import params as P


def test_a_spec_deeper_than_pythons_stack():
    top = L.Input(shape={"dim": (2, 3)})
    for _ in range(3000):
        top = L.Eltwise(top, top)
    assert [layer.name for layer in top.to_proto().layer[-2:]] == ["Eltwise2999", "Eltwise3000"]


def test_a_spec_runs_without_a_file():
    n = caffe.NetSpec()
    n.x = L.Input(shape={"dim": [1, 1, 2, 2]})
    n.y = L.Deconvolution(n.x, num_output=1, kernel_size=2, stride=2, bias_filler={"value": 3})
    assert caffe.Net(copy.deepcopy(n).to_proto(), caffe.TEST).forward()["y"].tolist() == [[[[3] * 4] * 4]]


def test_mistakes_are_named():
    n = caffe.NetSpec()
    n.data = L.Input()
    with pytest.raises(AttributeError, match="no top 'date'; did you mean 'data'"):
        L.ReLU(n.date)
    with pytest.raises(AttributeError, match="PoolingParameter has no field 'kernelsize'; did you mean 'kernel_size'"):
        L.Pooling(n.data, kernelsize=2, pool=P.Pooling.AVE).to_proto()
    with pytest.raises(TypeError, match="ReLU input 0 is not a Top"):
        L.ReLU("data")
    n.both = L.Slice(n.data, ntop=2)
    with pytest.raises(TypeError, match="give each top of a layer its own name"):
        n.to_proto()
