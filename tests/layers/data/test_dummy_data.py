from tests.support import layer, make_net


def test_dummy_data_refills_all_but_constants(device):
    param = "dummy_data_param { shape { dim: 4 } data_filler { type: 'gaussian' } data_filler { value: 2 } }"
    net = make_net(layer("DummyData", "", "noise two", param))
    assert net.blobs["two"].data.tolist() == [2] * 4
    first = net.forward()["noise"].copy()
    net.blobs["two"].data[...] = 5
    assert (net.forward()["noise"] != first).all() and net.blobs["two"].data.tolist() == [5] * 4
