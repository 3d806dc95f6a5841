"""Layers with and without a kernel, run where a plan keeps the channels last."""

import pytest

import caffe
from tests.layers.support import X
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal


@pytest.mark.parametrize("in_place", [False, True])
def test_the_layers_give_the_same_between_convolutions_where_channels_are_last(in_place, device):
    lines = [
        FORCE,
        inputs(x=X.shape),
        conv("x", "a", 8),
        layer("ShuffleChannel", "a", "b", "shuffle_channel_param { group: 4 }"),
        layer("Normalize", "b", "c", "norm_param { across_spatial: false channel_shared: false }"),
        layer("Upsample", "c", "d", "upsample_param { scale_h: 2 scale_w: 3 }"),
        layer("Interp", "d", "e", "interp_param { height: 6 width: 10 pad_beg: -1 }"),
        layer("CropCenter", "e", "f", "crop_center_param { crop_size: [0, 0, 1, 2] }"),
        layer("Pooling", "f", "g", "pooling_param { pool: AVE global_pooling: true }"),
        layer("Axpy", "g f a", "h"),
        layer("Normalize", "h", "h" if in_place else "i", name="whole"),
        layer("Permute", "h" if in_place else "i", "j", "permute_param { order: [0, 2, 3, 1] }"),
        dense("j", "y", 3),
    ]
    results = []
    for tuned in (True, False):
        caffe.set_random_seed(1)
        net = make_net(*lines, tuned=tuned)
        for _ in range(3):  # On a GPU the later passes are replays.
            y, dx = net.forward(x=X)["y"], net.backward(y=normal(2, 3))["x"]
        results.append([y, dx, net.params["c"][0].diff, net.params["whole"][0].diff, net.blobs["j"].data])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-4)


def test_unpooling_and_a_response_within_channels_where_those_are_last(device):
    lines = [
        FORCE,
        inputs(x=(2, 3, 6, 8)),
        layer("Pooling", "x", "a positions", "pooling_param { kernel_size: 2 stride: 2 }"),
        conv("a", "b", 3),
        layer("Upsample", "b positions", "c"),
        layer("LRN", "c", "y", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }"),
    ]
    results = []
    for tuned in (True, False):
        caffe.set_random_seed(1)
        net = make_net(*lines, tuned=tuned)
        results.append([net.forward(x=normal(2, 3, 6, 8))["y"], net.backward(y=normal(2, 3, 6, 8, seed=1))["x"]])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-4)
