"""The forks' layers and fields, against their formulas. Their gradients are checked with the cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe_prototxt.arrays import decode_blob
from caffe_prototxt.schema import BlobProto, NetParameter, Type
from caffe_prototxt.weights import read_weights, write_caffemodel
from tests.layers.support import layer_net, run_layer
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal

OPENCV_REORG = [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]
X = 4 * normal(2, 8, 4, 6)


def standardized(x, eps):
    return (x - x.mean((0, 2, 3), keepdims=True)) / np.sqrt(x.var((0, 2, 3), keepdims=True) + eps)


@pytest.mark.parametrize(
    ("kind", "param", "expected"),
    [
        ("Permute", "permute_param { order: [0, 2, 3, 1] }", np.einsum("nchw->nhwc", X)),
        ("Permute", "permute_param { order: 2 }", np.einsum("nchw->hncw", X)),
        ("Transpose", "transpose_param { dim: [3, 2, 0, 1] }", np.einsum("nchw->whnc", X)),
        ("Reverse", "reverse_param { axis: 2 }", X[:, :, ::-1]),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }", X[:, [0, 4, 1, 5, 2, 6, 3, 7]]),
        ("CropCenter", "crop_center_param { crop_size: [0, 3, 1, 2] }", X[:, 3:5, 1:3, 2:4]),
        ("Upsample", "upsample_param { scale: 3 }", X.repeat(3, 2).repeat(3, 3)),
        ("ReLU6", "", X.clip(0, 6)),
        ("ReLU6", "relu6_param { negative_slope: 0.1 }", np.where(X < 0, X / 10, X.clip(0, 6))),
        ("ELU", "elu_param { alpha: 2 lambda: 3 }", 3 * np.where(X > 0, X, 2 * np.expm1(X))),
        ("Normalize", "", X / np.sqrt((X**2).sum((1, 2, 3), keepdims=True))),
        (
            "Normalize",
            "norm_param { across_spatial: false channel_shared: false scale_filler { value: 20 } eps: 5 }",
            20 * X / np.sqrt((X**2).sum(1, keepdims=True) + 5),
        ),
        ("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }", 0.7 * X),
        (
            "Pooling",
            "pooling_param { kernel_size: 4 stride: 3 ceil_mode: false }",
            X[..., :4].max((2, 3), keepdims=True),
        ),
        (
            "Pooling",
            "pooling_param { pool: AVE kernel_size: 8 stride: 8 pad: 2 avg_include_pad: false }",
            X.mean((2, 3), keepdims=True),
        ),
        ("BN", "bn_param { scale_filler { value: 2 } shift_filler { value: 3 } }", 2 * standardized(X, 1e-9) + 3),
        ("BN", "bn_param { scale_filler { value: 2 } shift_filler { value: 3 } bn_mode: INFERENCE }", 2 * X + 3),
        ("BN", "bn_param { slope_filler { value: 2 } frozen: true eps: 3 }", X),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formulas(kind, param, expected, device):
    assert_close(run_layer(kind, param, x=X), expected)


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


def test_axpy(device):
    a, z = normal(2, 8, 1, 1, seed=1), normal(*X.shape, seed=2)
    assert_close(run_layer("Axpy", a=a, x=X, z=z), a * X + z)


@pytest.mark.parametrize(
    ("kind", "more"), [("DepthwiseConvolution", "num_output: 8 group: 8"), ("ConvolutionDepthwise", "")]
)
def test_depthwise_spellings(kind, more, device):
    net = layer_net(kind, f"convolution_param {{ kernel_h: 4 kernel_w: 6 {more} }}", x=X)
    net.params["y"][0].data[...] = weights = normal(8, 1, 4, 6, seed=1)
    assert_close(net.forward(x=X)["y"][:, :, 0, 0], np.einsum("nchw,chw->nc", X, weights[:, 0]))


def test_reorg_is_darknets(device):
    x = np.arange(16).reshape(1, 4, 2, 2)
    assert run_layer("Reorg", "reorg_param { stride: 2 }", x=x).ravel().tolist() == OPENCV_REORG
    wide = run_layer("Reorg", "reorg_param { stride: 2 reverse: true }", x=X)
    for down, across in np.ndindex(2, 2):
        assert np.array_equal(wide[:, :, down::2, across::2], X[:, 4 * down + 2 * across :][:, :2])


@given(st.tuples(*[st.integers(1, 9)] * 4), st.integers(0, 2), st.integers(0, 1))
def test_interp_is_linear_between_the_corners(sizes, before, after):
    x = normal(1, 2, sizes[0] + before + after, sizes[1] + before + after)
    expected = x[:, :, before:, before:][:, :, : sizes[0], : sizes[1]]
    for axis in (2, 3):
        known, wanted = np.arange(sizes[axis - 2]), np.linspace(0, sizes[axis - 2] - 1, sizes[axis])
        expected = np.apply_along_axis(
            lambda line, at, known: np.interp(at, known, line), axis, expected, wanted, known
        )
    param = f"interp_param {{ height: {sizes[2]} width: {sizes[3]} pad_beg: {-before} pad_end: {-after} }}"
    assert_close(run_layer("Interp", param, x=x), expected, floor=1)


@pytest.mark.parametrize(
    ("fields", "size"),
    [("zoom_factor: 8", (25, 41)), ("shrink_factor: 2", (2, 3)), ("shrink_factor: 2 zoom_factor: 3", (4, 7))],
)
def test_interp_by_factors(fields, size):
    assert run_layer("Interp", f"interp_param {{ {fields} }}", x=X).shape[2:] == size


def test_upsample_puts_each_maximum_back_where_pooling_found_it(device):
    pool = layer("Pooling", "x", "small mask", "pooling_param { kernel_size: 2 stride: 2 }")
    net = make_net(inputs(x=X.shape), pool, layer("Upsample", "small mask", "y"))
    maxima = X.reshape(2, 8, 2, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
    assert np.array_equal(net.forward(x=X)["y"], np.where(maxima == X, X, 0))
    with pytest.raises(caffe.CaffeError, match="position 96 is outside the range 0 to 95"):
        run_layer("Upsample", x=X, mask=np.full(X.shape, 96))


def test_dropout_without_scaling_and_in_test(device):
    ones = np.ones((50, 40))
    unscaled = layer("Dropout", "x", "y", "dropout_param { scale_train: false }")
    net = make_net(inputs(x=ones.shape), unscaled, phase=caffe.TRAIN)
    assert np.unique(net.forward(x=ones)["y"]).tolist() == [0, 1]
    sampled = [run_layer("Dropout", "dropout_param { sample_weights_test: true random_seed: 5 }", x=ones) for _ in "ab"]
    assert np.unique(sampled[0]).tolist() == [0, 2] and np.array_equal(*sampled)


@pytest.mark.parametrize(
    ("weights", "param", "divisor"),
    [
        (0, "", 2),
        (2, "", 2),
        (1, "", 48),
        (1, "loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 128 }", 128),
    ],
)
def test_smooth_l1_loss(weights, param, divisor, device):
    b, inside, outside = (abs(normal(*X.shape, seed=seed)) for seed in (1, 2, 3))
    d = abs((X - b) * (inside if weights else 1))
    terms = np.where(d < 1 / 4, 2 * d**2, d - 1 / 8) * (outside if weights == 2 else 1)
    given = dict(list({"inside": inside, "outside": outside}.items())[:weights])
    found = run_layer("SmoothL1Loss", f"smooth_l1_loss_param {{ sigma: 2 }} {param}", a=X, b=b, **given)
    assert_close(found, terms.sum() / divisor)


def test_class_weighting(device):
    param = "loss_param { weight_by_label_freqs: true class_weighting: [1, 10] ignore_label: 2 }"
    found = run_layer("SoftmaxWithLoss", param, x=np.log([[1, 3], [1, 3], [1, 3]]), labels=np.array([0, 1, 2]))
    assert_close(found, -(np.log(1 / 4) + 10 * np.log(3 / 4)) / 2)


def test_center_loss_moves_the_centres_by_the_papers_rule(device):
    loss = layer("CenterLoss", "x labels", "y", "center_loss_param { num_output: 3 } loss_weight: 0.1")
    net, x = make_net(FORCE, inputs(x=(3, 1), labels=(3,)), loss), np.array([[2], [5], [9]])
    net.params["y"][0].data[:, 0] = 1, 2, 3
    assert_close(net.forward(x=x, labels=np.array([0, 0, 2]))["y"], (1 + 16 + 36) / 6)
    assert_close(net.backward()["x"][:, 0], np.array([1, 4, 6]) * 0.1 / 3)
    assert_close(net.params["y"][0].diff[:, 0], [-5 / 3, 0, -6 / 2])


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


MEAN, VARIANCE, SCALE, SHIFT = abs(normal(4, 1, 8, 1, 1, seed=3))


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


@pytest.mark.parametrize(("name", "dtype"), [("FLOAT16", "<f2"), ("FLOAT", "<f4"), ("DOUBLE", "<f8")])
def test_nvcaffes_raw_weights(name, dtype, tmp_path):
    values, weights = np.array([1.5, -2, 0.25], dtype), NetParameter()
    weights.layer.add(name="y").blobs.add(shape={"dim": [3]}, raw_data_type=Type.Value(name), raw_data=values.tobytes())
    (tmp_path / "w.caffemodel").write_bytes(weights.SerializeToString())
    net = make_net("default_forward_type: FLOAT16", inputs(x=(1, 3)), layer("Bias", "x", "y", "forward_math: FLOAT16"))
    net.copy_from(tmp_path / "w.caffemodel")
    assert net.forward()["y"].tolist() == [[1.5, -2, 0.25]]


def test_raw_bytes_of_another_type_are_refused():
    with pytest.raises(caffe.CaffeError, match="not stored as doubles, floats or"):
        decode_blob(BlobProto(shape={"dim": [1]}, raw_data_type=Type.Value("INT"), raw_data=bytes(4)))


@pytest.mark.parametrize(
    ("kind", "param", "complaint"),
    [
        ("Permute", "permute_param { order: [0, 0] }", r"\[0, 0\] is no order of the axes of 2x8x4x6"),
        ("Permute", "permute_param { order: 4 }", "no order of the axes"),
        ("ShuffleChannel", "shuffle_channel_param { group: 3 }", "group 3 must divide the channels"),
        ("Reorg", "reorg_param { stride: 4 }", "a multiple of 16 channels"),
        ("CropCenter", "crop_center_param { crop_size: [0, 0, 2, 0] }", "leaves nothing of 2x8x4x6"),
        ("Upsample", "upsample_param { upsample_h: 8 upsample_w: 8 }", "need a pooling's positions"),
        ("Interp", "", "give height and width"),
        ("BN", "bn_param { bn_mode: LEARN frozen: true }", "mixes SegNet's"),
        ("PriorBox", "prior_box_param { min_size: 3 }", "needs the image"),
        ("ConvolutionDepthwise", "convolution_param { kernel_size: 1 num_output: 16 }", "keeps its 8 channels"),
        ("Pooling", "pooling_param { kernel_size: 2 ceil_mode: true round_mode: FLOOR }", "disagree"),
        ("Pooling", "pooling_param { kernel_size: 2 torch_pooling: true }", "torch_pooling would change the results"),
    ],
)
def test_mistakes(kind, param, complaint):
    with pytest.raises(caffe.CaffeError, match=f"layer 'y'.*{complaint}"):
        layer_net(kind, param, x=X)
