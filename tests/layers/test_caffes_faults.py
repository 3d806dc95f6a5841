"""Where Caffe is wrong, unsafe or surprising. The expected values are worked out by hand."""

import math

import numpy as np
import pytest

import caffe
from caffe import CaffeError
from tests.layers.support import run_layer
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal

both_paths = pytest.mark.parametrize("tuned", [True, False], ids=["tuned", "plain"])


def run(net, dy=None, **arrays):
    """The one output, and the diff of x."""
    (y,) = net.forward(**{name: np.array(values, np.float32) for name, values in arrays.items()}).values()
    y = y.copy()
    if dy is not None:
        net.blobs[net.outputs[0]].diff[...] = dy
    return y, net.backward()["x"]


def pooling(shape, param, **options):
    return make_net(FORCE, inputs(x=shape), layer("Pooling", "x", "y", f"pooling_param {{ {param} }}"), **options)


@both_paths
@pytest.mark.parametrize("first", ["MVN", "LRN", "Softmax", "Sigmoid"])
@pytest.mark.parametrize(
    ("second", "param"),
    [
        ("ReLU", ""),
        ("ReLU", "relu_param { negative_slope: -0.5 }"),
        ("Dropout", ""),
        ("Power", "power_param { scale: 2 shift: 1 }"),
        ("Log", "log_param { shift: 9 }"),
        ("BNLL", ""),
        ("LRN", ""),
        ("MVN", ""),
    ],
)
def test_an_in_place_layer_gives_what_the_out_of_place_one_does(first, second, param, tuned, device):
    results = []
    for top in ("y", "z"):
        caffe.set_random_seed(1)
        layers = layer(first, "x", "y"), layer(second, "y", top, param, name="second")
        net = make_net(FORCE, inputs(x=(2, 3, 2, 3)), *layers, phase=caffe.TRAIN, tuned=tuned)
        results.append(run(net, normal(2, 3, 2, 3, seed=1), x=normal(2, 3, 2, 3)))
    np.testing.assert_array_equal(*results)
    assert results[0][1].any()


def test_in_place_eltwise_keeps_its_first_term(device):
    net = make_net(inputs(x=(2,), b=(2,)), layer("Eltwise", "x b", "x"))
    assert run(net, x=[1, 2], b=[10, 20])[0].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("kind", "param"), [("Split", ""), ("Flatten", ""), ("Reshape", "reshape_param { shape { dim: [1, 2] } }")]
)
def test_an_in_place_layer_leaves_the_other_branches_alone(kind, param, device):
    net = make_net(inputs(x=(1, 2)), layer(kind, "x", "a", param), layer("ReLU", "a", "a"), layer("Power", "x", "b"))
    outputs = net.forward(x=np.array([[-1, 2]]))
    assert (outputs["a"].tolist(), outputs["b"].tolist()) == ([[0, 2]], [[-1, 2]])


def test_flatten_passes_the_gradient_on_to_a_reshape(device):
    reshape = layer("Reshape", "x", "r", "reshape_param { shape { dim: [1, 2, 1] } }")
    net = make_net(FORCE, inputs(x=(1, 2)), reshape, layer("Flatten", "r", "y"))
    assert run(net, [[3, 4]], x=[[1, 2]])[1].tolist() == [[3, 4]]


def test_flatten_passes_the_gradient_on_to_an_lstm(device):
    lstm = layer("LSTM", "x cont", "h", "recurrent_param { num_output: 2 weight_filler { type: 'gaussian' } }")
    gradients = []
    for tail in ([], [layer("Flatten", "h", "y")]):
        caffe.set_random_seed(1)
        net = make_net(FORCE, inputs(x=(3, 1, 2), cont=(3, 1)), lstm, *tail)
        gradients.append(run(net, 1, x=normal(3, 1, 2), cont=[[0], [1], [1]])[1])
    assert gradients[0].all() and np.array_equal(*gradients)


@both_paths
def test_scale_without_propagate_down_adds_nothing_to_a_shared_bottom(tuned):
    first = layer("Scale", "x", "a")
    stopped = layer("Scale", "a", "b", "scale_param { filler { value: 3 } } propagate_down: false")
    net = make_net(inputs(x=(1, 2)), first, stopped, layer("EuclideanLoss", "a b", "loss"), tuned=tuned)
    net.blobs["x"].data[...] = [[1, 2]]
    net.forward()
    net.backward()
    assert net.params["a"][0].diff.tolist() == [-2, -8]  # x * (a - b)


@both_paths
def test_scale_accumulates_its_gradient_at_batch_size_one(tuned, device):
    net = make_net(FORCE, inputs(x=(1, 2)), layer("Scale", "x", "y"), tuned=tuned)
    run(net, 1, x=[[2, 3]])
    net.backward()
    assert net.params["y"][0].diff.tolist() == [4, 6]


def test_derivatives_at_zero_are_not_nan(device):
    cube = make_net(FORCE, inputs(x=(2,)), layer("Power", "x", "y", "power_param { power: 3 }"))
    assert run(cube, 1, x=[0, 2])[1].tolist() == [0, 12]
    product = layer("Eltwise", "x b", "y", "eltwise_param { operation: PROD stable_prod_grad: false }")
    assert run(make_net(FORCE, inputs(x=(2,), b=(2,)), product), 1, x=[0, 2], b=[5, 0])[1].tolist() == [5, 0]


def test_a_loss_keeps_its_weight_when_it_is_consumed_or_in_place(device):
    loss = layer("EuclideanLoss", "x b", "loss")
    net = make_net(FORCE, inputs(x=(1, 1), b=(1, 1)), loss, layer("Power", "loss", "y"))
    net.forward(x=np.array([[3]]), b=np.array([[1]]))
    assert net.backward()["x"].tolist() == [[2]]
    doubled = layer("Power", "y", "y", "loss_weight: 1 power_param { scale: 2 }", name="doubled")
    net = make_net(FORCE, inputs(x=(1,)), layer("Power", "x", "y"), doubled)
    for _ in range(3):
        assert run(net, x=[1])[1].tolist() == net.blobs["y"].diff.tolist() == [2]


def test_hinge_loss_gives_the_same_gradient_twice(device):
    net = make_net(FORCE, inputs(x=(1, 2), label=(1,)), layer("HingeLoss", "x label", "y"))
    assert run(net, x=[[0, 0]], label=[1])[1].tolist() == net.backward()["x"].tolist() == [[1, -1]]


@both_paths
@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_a_window_outside_the_input_gives_zero_and_passes_no_gradient(method, tuned, device):
    net = pooling((1, 1, 1, 4), f"pool: {method} kernel_size: 1 stride: 2", tuned=tuned)
    y, dx = run(net, 1, x=[[[[-1, -2, -3, -4]]]])
    assert (y.ravel().tolist(), dx.ravel().tolist()) == ([-1, -3, 0], [1, 0, 1, 0])


@both_paths
def test_pooling_rounds_up_and_counts_padding_but_not_overhang(tuned, device):
    y, _ = run(pooling((1, 1, 4, 4), "pool: AVE kernel_size: 3 stride: 2 pad: 1", tuned=tuned), x=np.ones((1, 1, 4, 4)))
    assert_close(y[0, 0], np.outer([2 / 3, 1, 1 / 2], [2 / 3, 1, 1 / 2]))


@both_paths
@pytest.mark.parametrize("place", range(4))
def test_max_pooling_shows_nan(place, tuned, device):
    x = np.where(np.arange(4) == place, math.nan, 1).reshape(1, 1, 2, 2)
    assert np.isnan(run(pooling(x.shape, "kernel_size: 2", tuned=tuned), x=x)[0]).all()


def test_a_fused_relu_shows_nan(device):
    net = make_net(inputs(x=(2, 32, 9, 9)), conv("x", "y", 32), layer("ReLU", "y", "y", name="relu"))
    assert np.isnan(net.forward(x=np.full((2, 32, 9, 9), math.nan))["y"]).all()


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "Accuracy", "HingeLoss", "MultinomialLogisticLoss"])
@pytest.mark.parametrize("label", [3, -1, 1e9, math.nan])
def test_a_label_out_of_range_is_reported_on_any_pass(kind, label, device):
    net = make_net(inputs(x=(2, 3), label=(2,)), layer(kind, "x label", "y"))
    for _ in range(3):  # by now it is a replayed graph
        net.forward()
    net.blobs["label"].data[1] = label
    with pytest.raises(
        CaffeError, match=rf"layer 'y' \({kind}\): label {label:g} is outside the range 0 to 2".replace("+", ".")
    ):
        net.forward()


def test_an_embed_index_out_of_range_is_reported(device):
    net = make_net(inputs(x=(1,)), layer("Embed", "x", "y", "embed_param { input_dim: 4 num_output: 2 }"))
    with pytest.raises(CaffeError, match="index 4 is outside the range 0 to 3"):
        run(net, x=[4])


@pytest.mark.parametrize("weights", ["", "loss_weight: 1 loss_weight: 0"])
def test_softmax_loss_gives_its_probabilities_and_caps_each_term(weights, device):
    net = make_net(inputs(x=(1, 2), label=(1,)), layer("SoftmaxWithLoss", "x label", "y p", weights))
    outputs = net.forward(x=np.array([[0, 1000]]), label=np.array([0]))
    assert (float(outputs["y"]), outputs["p"].tolist()) == (pytest.approx(87.3365), [[0, 1]])


@pytest.mark.parametrize(("label", "param"), [(0, ""), (2, ""), (1, "accuracy_param { ignore_label: 1 }")])
def test_accuracy_is_zero_for_ties_and_for_no_labels_at_all(label, param, device):
    net = make_net(inputs(x=(1, 3), label=(1,)), layer("Accuracy", "x label", "y", param))
    assert run(net, x=[[1, 1, 1]], label=[label])[0] == 0


def test_argmax_ties_go_to_the_highest_index(device):
    net = make_net(inputs(x=(1, 4)), layer("ArgMax", "x", "y", "argmax_param { top_k: 4 }"))
    assert run(net, x=[[5, -math.inf, 5, -math.inf]])[0].tolist() == [[[2, 0, 3, 1]]]


def test_a_filter_that_selects_nothing_gives_no_loss_and_no_gradient(device):
    layers = layer("Filter", "x label keep", "some theirs"), conv("some", "c", 4), dense("c", "d", 3)
    loss = layer("SoftmaxWithLoss", "d theirs", "y")
    net = make_net(FORCE, inputs(x=(2, 2, 3, 3), label=(2,), keep=(2,)), *layers, loss)
    y, dx = run(net, x=normal(2, 2, 3, 3), label=[0, 1], keep=[0, 1])
    assert y > 0 and dx[1].all() and not dx[0].any()
    y, dx = run(net, x=normal(2, 2, 3, 3), label=[0, 1], keep=[0, 0])
    assert y == 0 and not dx.any() and net.blobs["c"].data.shape == (0, 4, 3, 3)


def test_contrastive_loss_follows_a_growing_batch(device):
    net = make_net(inputs(x=(1, 1), b=(1, 1), label=(1,)), layer("ContrastiveLoss", "x b label", "y"))
    for name in net.inputs:
        net.blobs[name].reshape(1000, 1)
    assert run(net, x=np.full((1000, 1), 2), b=np.zeros((1000, 1)), label=np.ones((1000, 1)))[0] == 2


def test_a_kernel_too_large_by_less_than_the_stride_gives_one_output(device):
    param = "convolution_param { num_output: 1 kernel_size: 3 stride: 2 weight_filler { value: 1 } }"
    net = make_net(inputs(x=(1, 1, 2, 2)), layer("Convolution", "x", "y", param))
    assert run(net, x=[[[[1, 2], [3, 4]]]])[0].tolist() == [[[[10]]]]


@pytest.mark.parametrize("limit", [1, 700, 3000])
def test_a_convolution_too_large_to_unfold_runs_in_chunks(limit, monkeypatch, device):
    results = []
    for chunk in (1 << 24, limit):
        monkeypatch.setattr("caffe_layers.vision.filter_bank.MAX_COLUMN_VALUES", chunk)
        caffe.set_random_seed(1)
        net = make_net(FORCE, inputs(x=(3, 4, 7, 6)), conv("x", "y", 6, "kernel_size: 3 pad: 1 group: 2"), tuned=False)
        results.append([*run(net, normal(3, 6, 7, 6, seed=1), x=normal(3, 4, 7, 6)), net.params["y"][0].diff])
    for whole, chunked in zip(*results, strict=True):
        assert_close(chunked, whole)


def test_a_1080p_convolution_whose_windows_hold_more_than_2_to_the_31_values():
    param = "convolution_param { num_output: 16 kernel_size: 5 pad: 2 weight_filler { value: 1 } }"
    net = make_net(inputs(x=(1, 64, 1080, 1920)), layer("Convolution", "x", "y", param))
    net.blobs["x"].data[...] = 1
    assert_close(net.forward()["y"][0, -1, -3:, -1], [64 * 5 * 3, 64 * 4 * 3, 64 * 3 * 3])


def test_batch_norm_statistics_can_be_shared_by_name(device):
    names = (
        "param { name: 'm' } param { name: 'v' } param { name: 'c' } batch_norm_param { moving_average_fraction: 0.5 }"
    )
    net = make_net(
        inputs(x=(2, 1)), layer("BatchNorm", "x", "y", names), layer("BatchNorm", "y", "z", names), phase=caffe.TRAIN
    )
    run(net, x=[[1], [5]])
    assert [blob.data.item() for blob in net.params["z"]] == pytest.approx([0.5 * 3 + 0, 0.5 * 8 + 2, 1.5], abs=1e-4)


def test_without_force_backward_the_inputs_diffs_stay_zero(device):
    net = make_net(inputs(x=(1, 2)), dense("x", "y", 1, "loss_weight: 1"))
    assert not run(net, x=[[3, 4]])[1].any()
    assert net.params["y"][0].diff.tolist() == [[3, 4]]


def test_a_stride_far_beyond_the_input_gives_the_first_window_alone():
    param = "convolution_param { kernel_size: 2 stride: 2147483647 weight_filler { value: 1 } }"
    x = normal(1, 4, 3, 3)
    assert_close(run_layer("ConvolutionDepthwise", param, x=x), x[..., :2, :2].sum((2, 3), keepdims=True))


@pytest.mark.parametrize(
    ("kind", "param"),
    [
        ("Convolution", "convolution_param { num_output: 1 kernel_size: 3 dilation: 30000 pad: 30000 }"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 4294967295 }"),
    ],
)
def test_windows_that_cover_more_than_a_blob_can_hold_are_refused(kind, param):
    with pytest.raises(CaffeError, match=r"layer 'y'.*its windows cover \d+x\d+, over the limit"):
        run_layer(kind, param, x=normal(1, 1, 3, 3))
