import numpy as np
import pytest

import caffe
from caffe_prototxt.schema import NetParameter, Type
from caffe_prototxt.weights import read_weights, write_caffemodel
from tests.layers.support import X, assert_refused, both_paths, layer_net, run, run_layer
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal

MEAN, VARIANCE, SCALE, SHIFT = abs(normal(4, 1, 8, 1, 1, seed=3))


@both_paths
def test_batch_norm_is_accurate_when_the_mean_dwarfs_the_deviation(tuned, device):
    x = normal(8, 16, 20, 20) + 100
    net = make_net(inputs(x=x.shape), layer("BatchNorm", "x", "y"), phase=caffe.TRAIN, tuned=tuned)
    exact = x.astype(float)
    centred = exact - exact.mean(axis=(0, 2, 3), keepdims=True)
    assert_close(net.forward(x=x)["y"], centred / np.sqrt(centred.var(axis=(0, 2, 3), keepdims=True) + 1e-5))


def test_batch_norm_statistics_can_be_shared_by_name(device):
    names = (
        "param { name: 'm' } param { name: 'v' } param { name: 'c' } batch_norm_param { moving_average_fraction: 0.5 }"
    )
    net = make_net(
        inputs(x=(2, 1)), layer("BatchNorm", "x", "y", names), layer("BatchNorm", "y", "z", names), phase=caffe.TRAIN
    )
    run(net, x=[[1], [5]])
    assert [blob.data.item() for blob in net.params["z"]] == pytest.approx([0.5 * 3 + 0, 0.5 * 8 + 2, 1.5], abs=1e-4)


def standardized(x, eps):
    return (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + eps)


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Normalize", "", X / np.sqrt((X**2).sum((1, 2, 3), keepdims=True))),
        (
            "Normalize",
            "norm_param { across_spatial: false channel_shared: false scale_filler { value: 20 } eps: 5 }",
            20 * X / np.sqrt((X**2).sum(1, keepdims=True) + 5),
        ),
        ("BN", "bn_param { scale_filler { value: 2 } shift_filler { value: 3 } }", 2 * standardized(X, 1e-9) + 3),
        ("BN", "bn_param { scale_filler { value: 2 } shift_filler { value: 3 } bn_mode: INFERENCE }", 2 * X + 3),
        ("BN", "bn_param { slope_filler { value: 2 } frozen: true eps: 3 }", X),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_forks_formulas(kind, param, expected, device):
    assert_close(run_layer(kind, param, x=X), expected)


def test_pspnets_bn_keeps_running_averages_and_a_frozen_one_learns_nothing(device):
    def trained(more):
        bn = layer("BN", "x", "y", f"bn_param {{ slope_filler {{ value: 2 }} momentum: 0.75 {more} }}")
        net = make_net(FORCE, inputs(x=X.shape), bn, phase=caffe.TRAIN)
        y = net.forward(x=X)["y"].copy()
        net.backward(y=X)
        return y, *net.params["y"]

    y, slope, _, mean, variance = trained("")
    assert_close(y, 2 * standardized(X, 1e-5))
    assert_close(mean.data.ravel(), X.mean((0, 2, 3)) / 4)
    assert_close(variance.data.ravel(), X.var((0, 2, 3)) / 4)
    y, frozen_slope, _, mean, _ = trained("frozen: true")
    assert slope.diff.all() and not frozen_slope.diff.any() and not mean.data.any()


def test_batch_norm_with_a_scale_filler_is_nvcaffes(device):
    norm = layer("BatchNorm", "x", "y", "batch_norm_param { scale_filler { value: 3 } }")
    net = make_net(inputs(x=(2, 2)), norm, phase=caffe.TRAIN)
    assert [blob.data.tolist() for blob in net.params["y"][3:]] == [[3, 3], [0, 0]]
    assert_close(net.forward(x=np.array([[1, 9], [5, 3]]))["y"], [[-3, 3], [3, -3]])


def test_intels_filler_of_ones_adds_no_blobs():
    assert len(layer_net("BatchNorm", "batch_norm_param { filler { value: 1 } }", x=X).params["y"]) == 3


@pytest.mark.parametrize(
    "stored",
    [
        [MEAN.ravel(), VARIANCE.ravel(), np.ones(1), SCALE.ravel(), SHIFT.ravel()],
        [MEAN, VARIANCE, np.zeros(1), SCALE, SHIFT],
        [SCALE, SHIFT, MEAN, VARIANCE, np.zeros(1)],
        [4 * MEAN, 4 * VARIANCE, np.full(1, 4.0), SCALE, SHIFT],
    ],
    ids=["NVCaffe", "no weight", "older order", "Intel"],
)
def test_five_blob_batch_norm_loads_in_each_order_and_saves_plain_statistics(stored, tmp_path, device):
    net, path = layer_net("BatchNorm", "batch_norm_param { scale_bias: true }", x=X), tmp_path / "w.caffemodel"
    write_caffemodel(path, "", [(net.graph.nodes[-1].layer.spec, stored)])
    net.copy_from(path)
    assert_close(net.forward(x=X)["y"], (X - MEAN) / np.sqrt(VARIANCE + 1e-5) * SCALE + SHIFT)
    with pytest.raises(caffe.CaffeError, match="give it 'scale_bias: true'"):
        layer_net("BatchNorm", "", x=X).copy_from(path)
    net.save(path)
    saved = np.concatenate([blob.data for blob in read_weights(path)["y"]])
    assert_close(saved, np.concatenate([MEAN, VARIANCE, 1, SCALE, SHIFT], axis=None))


FILLERS = "scale_filler { value: 1 } bias_filler { value: 0 }"
ZERO = np.zeros((1, 1, 1, 1))


def write_blobs(path, arrays, raw):
    net = NetParameter(layer=[{"name": "y"}])
    for array in map(np.float32, arrays):
        values = {"raw_data": array.tobytes(), "raw_data_type": Type.Value("FLOAT")} if raw else {"data": array.ravel()}
        net.layer[0].blobs.add(shape={"dim": array.shape}, **values)
    path.write_bytes(net.SerializeToString())
    return path


def flat(*arrays):
    return list(map(np.ravel, arrays))


def normalized(eps=1e-5):
    return (X - MEAN) / np.sqrt(VARIANCE + eps)


NVCAFFE = {  # the layer's fields, the blobs, whether they are raw, and what that version makes of X
    "0.14": (FILLERS, [SCALE, SHIFT, ZERO, MEAN, VARIANCE], False, normalized(1e-4) * SCALE + SHIFT),
    "0.14 ignores eps": (
        "scale_bias: true eps: 0.5",
        [SCALE, -SHIFT, ZERO, MEAN, VARIANCE],
        False,
        normalized(1e-4) * SCALE - SHIFT,
    ),
    "0.14 without cuDNN": (FILLERS, flat(4 * MEAN, 4 * VARIANCE, 4), False, normalized()),
    "0.15": (FILLERS + " eps: 0.1", [SCALE, SHIFT, MEAN, VARIANCE, ZERO], False, normalized(0.1) * SCALE + SHIFT),
    "0.16.4": ("", flat(MEAN, VARIANCE, 0), True, normalized()),
    "0.16.4 in the old format": ("", flat(MEAN, VARIANCE, 0), False, normalized()),
    "0.16.4 tuned from Caffe's": ("", flat(MEAN, VARIANCE, 999), True, normalized()),
    "0.16.4 tuned from 0.15's": (FILLERS, [MEAN, VARIANCE, ZERO, SCALE, SHIFT], True, normalized() * SCALE + SHIFT),
    "the same in the old format": (FILLERS, [MEAN, VARIANCE, ZERO, SCALE, -SHIFT], False, normalized() * SCALE - SHIFT),
    "0.17": ("scale_bias: false use_global_stats: false", flat(MEAN, VARIANCE, 1), True, normalized()),
}


@pytest.mark.parametrize("version", NVCAFFE)
def test_each_nvcaffes_batch_norm_gives_its_results_also_when_saved_again(version, tmp_path, device):
    fields, arrays, raw, expected = NVCAFFE[version]
    net, path = (
        layer_net("BatchNorm", f"batch_norm_param {{ {fields} }}", x=X),
        write_blobs(tmp_path / "w", arrays, raw),
    )
    for _ in range(2):
        net.copy_from(path)
        assert_close(net.forward(x=X)["y"], expected, 5e-6)
        net.save(path)


@pytest.mark.parametrize("stored", [(3, 1, 2, 4, 0), (3, 1, 0, 2, 4), (2, 4, 1, 3, 1), (2, 4, 0, 3, 1)], ids=str)
def test_the_order_of_one_channels_blobs_is_found(stored, tmp_path):
    x = X[:, :1]
    net = layer_net("BatchNorm", f"batch_norm_param {{ {FILLERS} }}", x=x)
    net.copy_from(write_blobs(tmp_path / "w", np.reshape(stored, (5, 1, 1, 1, 1) if stored[0] == 3 else (5, 1)), False))
    assert_close(net.forward(x=x)["y"], (x - 2) / 2 * 3 + 1)


@pytest.mark.parametrize(
    ("fields", "arrays", "complaint"),
    [
        ("scale_bias: true", [SCALE, SHIFT, ZERO, MEAN, VARIANCE], "both NVCaffe 0.14 and 0.16"),
        ("scale_bias: true", flat(1, 2, 0, 3, 0), "several versions"),
        ("use_global_stats: false", flat(MEAN, VARIANCE, 0), "stored statistics in TEST"),
        (FILLERS + " use_global_stats: false engine: CAFFE", [], "only up to 0.15"),
    ],
)
def test_a_batch_norm_that_could_mean_two_things_is_refused(fields, arrays, complaint, tmp_path):
    with pytest.raises(caffe.CaffeError, match=f"layer 'y'.*{complaint}"):
        net = layer_net("BatchNorm", f"batch_norm_param {{ {fields} }}", x=X[:, : arrays[0].size] if arrays else X)
        net.copy_from(write_blobs(tmp_path / "w", arrays, raw=False))


def test_nvcaffes_batch_norm_measures_in_train_whatever_use_global_stats_says(device):
    norm = layer("BatchNorm", "x", "y", "batch_norm_param { scale_bias: true use_global_stats: true }")
    assert_close(make_net(inputs(x=X.shape), norm, phase=caffe.TRAIN).forward(x=X)["y"], standardized(X, 1e-5))


def test_a_bn_of_two_forks_is_refused():
    assert_refused("BN", "bn_param { bn_mode: LEARN frozen: true }", "mixes SegNet's")
