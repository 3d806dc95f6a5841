"""In bf16 a plan holds bfloat16 from a convolution on. Each kernel is checked on such values, against float64.

Inputs and weights are rounded beforehand, so that both sides agree on each maximum and on each sign.
"""

import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import caffe
from caffe_cli.checking.layer_checks import TOLERANCES
from caffe_core.precision import BFLOAT16
from tests.conformance.procedure import load
from tests.kernels.test_against_plain import RESAMPLING, channels, normalised_depthwise, random_window, sides
from tests.net.test_planning import plan_of
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, normal

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_the_gpu():
    caffe.set_mode_gpu()


def rounded(array):
    return (np.float32(array).view(np.uint32) & 0xFFFF0000).view(np.float32)


def everything(text, precision):
    caffe.set_random_seed(0)
    net = load(text, precision=precision)
    params = list(itertools.chain(*net.params.values()))
    for blob in (net.blobs["x"], *params):
        blob.data[...] = rounded(blob.data)
    net.params["a"][0].data.flat = np.eye(net.blobs["x"].shape[1])
    for _ in range(2):
        net.forward()
        net.backward(y=rounded(normal(*net.blobs["y"].shape)))
    in_bf16 = {top.name for bound in plan_of(net).steps for top in bound.step.tops if top.dtype == BFLOAT16}
    return in_bf16, [net.blobs["y"].data, net.blobs["x"].diff, *(blob.diff for blob in params[1:])]


def check(shape, *layers, in_bf16="y"):
    """The layers start from 'a', which is a convolution's copy of the input."""
    copy = conv("x", "a", shape[1], "kernel_size: 1 bias_term: false")
    text = "\n".join(["# phase: TRAIN", FORCE, inputs(x=shape), copy, *layers])
    try:
        _, expected = everything(text, "fp64")
    except caffe.CaffeError as error:
        assume("leaves nothing" not in str(error))
        raise
    names, results = everything(text, "bf16")
    assert in_bf16 in names
    for index, (found, wanted) in enumerate(zip(results, expected, strict=True)):
        assert_close(found, wanted, TOLERANCES["bf16"], f"result {index}", floor=1)


@given(
    st.sampled_from(["Convolution", "Deconvolution"]), channels, channels, st.sampled_from([1, 1, 2, "all"]), st.data()
)
def test_convolution(kind, depth, outputs, groups, data):
    if groups == "all":
        groups, depth, outputs = depth, 1, 1
    window = random_window(data, "hw", kernel_size=(1, 5), stride=(1, 3), pad=(0, 3), dilation=(1, 2))
    param = f"convolution_param {{ num_output: {outputs * groups} group: {groups} {window} }}"
    shape = (data.draw(st.integers(1, 3)), depth * groups, data.draw(sides), data.draw(sides))
    check(shape, layer(kind, "a", "y", param), in_bf16="a")


@pytest.mark.parametrize(("depth", "outputs"), [(256, 384), (64, 512)])
def test_convolution_on_the_broadest_tiles(depth, outputs):
    check((24, depth, 28, 28), conv("a", "y", outputs), layer("ReLU", "y", "y", name="act"))


@given(channels, sides, st.sampled_from(["MAX", "AVE"]), st.sampled_from([2, 3, 4, 17]), st.integers(1, 3))
def test_pooling(depth, side, method, kernel, stride):
    param = f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} pad: 1 }}"
    check(
        (2, depth, side + kernel, side + kernel + 1),
        layer("ReLU", "a", "a", name="act"),
        layer("Pooling", "a", "y", param),
    )


@given(
    channels, st.integers(2, 30), st.sampled_from(["LRN", "Sigmoid", "PReLU", "Dropout", "Bias", "BatchNorm", "ELU"])
)
def test_layers_that_work_row_by_row(depth, side, kind):
    check((3, depth, side, side + 1), layer(kind, "a", "y"))


@pytest.mark.parametrize(("depth", "stride"), [(24, 1), (96, 2), (15, 1)])
def test_depthwise_convolution_of_a_rectified_batch_norm(depth, stride):
    check((3, depth, 13, 18), *normalised_depthwise("a", "y", depth, stride))


@pytest.mark.parametrize("outputs", [16, 12, 5])
def test_a_module_with_every_shortcut(outputs):
    relus = [layer("ReLU", name, name, name=f"act_{name}") for name in "abc"]
    module = [relus[0], conv("a", "b", outputs), relus[1], conv("a", "c", 8, "kernel_size: 1"), relus[2]]
    residual = [conv("d", "e", outputs + 8), layer("Eltwise", "d e", "y")]
    check((2, 8, 9, 10), *module, layer("Concat", "b c", "d"), *residual)


@pytest.mark.parametrize(("kind", "param"), RESAMPLING)
def test_resampling(kind, param):
    check((2, 24, 7, 9), layer(kind, "a", "y", param))


@pytest.mark.parametrize(
    ("kind", "param"),
    [
        ("BNLL", ""),
        ("LRN", "lrn_param { norm_region: WITHIN_CHANNEL }"),
        ("Normalize", "norm_param { across_spatial: false channel_shared: false }"),
        ("ShuffleChannel", "shuffle_channel_param { group: 3 }"),
        ("SPP", "spp_param { pyramid_height: 3 }"),
    ],
)
@pytest.mark.parametrize("depth", [24, 15])
def test_layers_of_several_jobs(kind, param, depth):
    check((2, depth, 8, 11), layer(kind, "a", "y", param))


def test_squeeze_and_excitation():
    squeeze = layer("Pooling", "a", "p", "pooling_param { pool: AVE global_pooling: true }")
    check((3, 24, 7, 9), squeeze, layer("Sigmoid", "p", "s"), layer("Axpy", "s a a", "y"))


def test_layers_without_a_bf16_kernel_get_float32():
    check(
        (4, 16, 5, 5),
        layer("Reverse", "a", "t"),
        conv("t", "c", 8),
        dense("c", "d", 10),
        layer("Softmax", "d", "y"),
        in_bf16="c",
    )


def test_a_blob_inside_the_plan_reads_as_float32():
    text = "\n".join([inputs(x=(2, 8, 5, 5)), conv("x", "a", 16), conv("a", "y", 8)])
    nets = [load(text, precision=precision) for precision in ("bf16", "fp64")]
    for _ in range(2):  # It is recomputed at first, and kept from then on.
        for net in nets:
            net.forward()
        found, wanted = (net.blobs["a"].cpu_data() for net in nets)
        assert_close(found, wanted, TOLERANCES["bf16"])
    np.testing.assert_array_equal(found, rounded(found))


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
def test_convolution_over_three_axes(kind):
    check((2, 8, 4, 5, 6), layer(kind, "a", "y", "convolution_param { num_output: 12 kernel_size: 3 pad: 1 }"))
