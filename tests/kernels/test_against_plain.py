"""Kernels against the plain layers in float64, at sizes that cross their tiles, blocks and tasks."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import caffe
from caffe_cli.checking.layer_checks import TOLERANCES
from caffe_core import get_threads
from caffe_kernels.cpu.conv import winograd_setup
from tests.conformance.procedure import load
from tests.support import FORCE, ROOT, assert_close, conv, inputs, layer, make_net, normal

channels = st.sampled_from([1, 3, 4, 15, 16, 24, 33, 48, 64, 100, 200])
sides = st.integers(1, 24)


def random_window(data, axes, **bounds):
    return " ".join(f"{name}: {[data.draw(st.integers(*each)) for _ in axes]}" for name, each in bounds.items())


def everything(text, **options):
    caffe.set_random_seed(0)
    net = load(text, **options)
    for _ in range(3):  # The first pass, the capture and a replay.
        net.forward()
        net.backward(y=normal(*net.blobs["y"].shape))
    params = [blob.diff for blobs in net.params.values() for blob in blobs]
    return [net.blobs["y"].data, net.blobs["x"].diff, *params]


def check(shape, *layers, precision="fp32"):
    text = "\n".join(["# phase: TRAIN", FORCE, inputs(x=shape), *layers])
    try:
        expected = everything(text, precision="fp64")
    except caffe.CaffeError as error:
        assume("leaves nothing" not in str(error))
        raise
    for index, (found, wanted) in enumerate(zip(everything(text, precision=precision), expected, strict=True)):
        assert_close(found, wanted, TOLERANCES[precision], f"result {index}", floor=0.3)


@given(
    st.sampled_from(["Convolution", "Deconvolution"]), channels, channels, st.sampled_from([1, 1, 2, "all"]), st.data()
)
def test_convolution(device, kind, depth, outputs, groups, data):
    if groups == "all":
        groups, depth, outputs = depth, 1, 1
    window = random_window(data, "hw", kernel_size=(1, 5), stride=(1, 3), pad=(0, 3), dilation=(1, 2))
    shape = (data.draw(st.integers(1, 3)), depth * groups, data.draw(sides), data.draw(sides))
    check(
        shape, layer(kind, "x", "y", f"convolution_param {{ num_output: {outputs * groups} group: {groups} {window} }}")
    )


@given(st.sampled_from(["Convolution", "Deconvolution"]), st.sampled_from([16, 33, 70]), st.integers(2, 5), st.data())
def test_a_few_filters_for_each_channel(device, kind, groups, multiplier, data):
    depth, outputs = (groups, groups * multiplier)[:: 1 if kind == "Convolution" else -1]
    window = random_window(data, "hw", kernel_size=(1, 5), stride=(1, 3), pad=(0, 3))
    window += f" dilation: [{data.draw(st.integers(1, 2))}, 1]"
    shape = (data.draw(st.integers(1, 3)), depth, data.draw(sides), data.draw(sides))
    check(shape, layer(kind, "x", "y", f"convolution_param {{ num_output: {outputs} group: {groups} {window} }}"))


@given(st.sampled_from(["Convolution", "Deconvolution"]), st.sampled_from([1, 1, 2, 12]), st.data())
def test_convolution_over_three_axes(device, kind, groups, data):
    depth, outputs = (groups * data.draw(st.sampled_from([1, 3, 8, 20])) for _ in range(2))
    window = random_window(data, "dhw", kernel_size=(1, 5), stride=(1, 2), pad=(0, 2), dilation=(1, 2))
    shape = (data.draw(st.integers(1, 2)), depth, *(data.draw(st.integers(1, 8)) for _ in "dhw"))
    check(shape, layer(kind, "x", "y", f"convolution_param {{ num_output: {outputs} group: {groups} {window} }}"))


@pytest.mark.parametrize("kind", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize("window", ["kernel_size: 3 pad: 1", "kernel_size: [1, 3, 3] pad: [0, 1, 1]"])
def test_a_residual_block_over_three_axes(device, kind, window):
    param = f"convolution_param {{ num_output: 8 {window} }}"
    check(
        (2, 3, 4, 5, 6),
        layer(kind, "x", "a", param),
        layer("ReLU", "a", "a", name="first"),
        layer(kind, "a", "b", param),
        layer("Eltwise", "b a", "y"),
        layer("ReLU", "y", "y", name="second"),
    )


@given(st.sampled_from([1, 3, 5, 17, 70, 300]), st.sampled_from([1, 31, 1100, 4200]), channels)
def test_inner_product(device, batch, depth, outputs):
    check((batch, depth), layer("InnerProduct", "x", "y", f"inner_product_param {{ num_output: {outputs} }}"))


@given(st.sampled_from(["LSTM", "RNN"]), st.sampled_from([1, 2, 9]), st.sampled_from([1, 3, 8]), channels)
def test_recurrence_with_its_state_carried_between_passes(device, kind, steps, instances, outputs):
    flags = [layer("Reduction", "x", "sums", "reduction_param { axis: 2 }"), layer("Threshold", "sums", "cont")]
    param = f"recurrent_param {{ num_output: {outputs} }}"
    check((steps, instances, 7), *flags, layer(kind, "x cont", "y", param))


@given(channels, sides, sides, st.sampled_from(["MAX", "AVE"]), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))
def test_pooling(device, depth, height, width, method, kernel, stride, pad):
    param = f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} pad: {min(pad, kernel - 1)} }}"
    check((2, depth, height, width), layer("Pooling", "x", "y", param))


@given(
    channels,
    st.integers(2, 40),
    st.sampled_from(["LRN", "Softmax", "Sigmoid", "PReLU", "Dropout", "Bias", "BatchNorm", "ELU", "Swish", "TanH"]),
)
def test_layers_that_work_row_by_row(device, depth, side, kind):
    check((3, depth, side, side + 1), layer(kind, "x", "y"))


@given(
    channels.filter(lambda depth: depth > 1),
    sides,
    st.integers(1, 3),
    st.sampled_from(["ReLU", "ReLU6"]),
    st.booleans(),
)
def test_depthwise_convolution_of_a_rectified_batch_norm(device, depth, side, stride, activation, stored):
    check((3, depth, side + 2, side + 3), *normalised_depthwise("x", "y", depth, stride, activation, stored))


RESAMPLING = [
    ("Interp", "interp_param { zoom_factor: 3 }"),
    ("Interp", "interp_param { height: 5 width: 31 pad_beg: -1 }"),
    ("Upsample", "upsample_param { scale_h: 2 scale_w: 3 }"),
    ("CropCenter", "crop_center_param { crop_size: [0, 0, 1, 1] }"),
]


@given(channels, sides, st.sampled_from(RESAMPLING))
def test_resampling(device, depth, side, case):
    check((2, depth, side + 2, side + 3), layer(case[0], "x", "y", case[1]))


@given(channels, sides, st.integers(-4, 3), st.sampled_from([0, 1, 3]))
def test_tiling_and_reversing_any_axis(device, depth, side, axis, tiles):
    tiling = layer("Tile", "x", "y", f"tile_param {{ axis: {axis} tiles: {tiles} }}")
    check((3, depth, side, 5), tiling if tiles else layer("Reverse", "x", "y", f"reverse_param {{ axis: {axis} }}"))


@given(channels, st.integers(6, 20), st.integers(1, 20), st.integers(0, 5), st.sampled_from(["MAX", "AVE"]))
def test_pooling_large_windows(device, depth, kernel, stride, pad, method):
    param = f"pooling_param {{ pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} }}"
    ties = layer("Clip", "x", "c", "clip_param { min: -9 max: 2 }"), layer("Bias", "c", "b")
    check((2, depth, 20, 27), *ties, layer("Pooling", "b", "y", param))


@given(channels, st.integers(1, 3), st.sampled_from([(64, 64), (2, 3000), (150, 41), (1, 5000)]))
def test_the_average_of_a_large_plane(device, depth, images, plane):
    check((images, depth, *plane), layer("Pooling", "x", "y", "pooling_param { pool: AVE global_pooling: true }"))


@given(channels, sides, st.integers(1, 4), st.integers(0, 1))
def test_pooling_undone_by_its_positions(device, depth, side, kernel, pad):
    pooling = f"pooling_param {{ kernel_size: {kernel} stride: {kernel} pad: {min(pad, kernel - 1)} }}"
    unpooling = f"upsample_param {{ upsample_h: {side + 3} upsample_w: {side + 4} }}"
    squeezed = [layer("Pooling", "x", "p where", pooling), layer("TanH", "p", "t")]
    check((2, depth, side + 3, side + 4), *squeezed, layer("Upsample", "t where", "y", unpooling))


@pytest.mark.parametrize("position", [-1, 16, np.nan])
def test_a_position_outside_the_plane_is_an_error_for_that_pass_alone(device, position):
    net = make_net(inputs(x=(1, 4, 2, 2), where=(1, 4, 2, 2)), layer("Upsample", "x where", "y"))
    net.blobs["where"].data[0, 1, 1, 0] = position
    with pytest.raises(caffe.CaffeError, match=f"position {position:g} is outside the range 0 to 15"):
        net.forward()
    net.blobs["where"].data[0, 1, 1, 0] = 15
    net.blobs["x"].data[...] = 1
    assert net.forward()["y"][0, 1, 3, 3] == 1


def normalised_depthwise(bottom, top, depth, stride, activation="ReLU", stored=False):
    window = f"num_output: {depth} group: {depth} kernel_size: 3 pad: 1 stride: {stride}"
    return [
        layer("BatchNorm", bottom, "n", f"batch_norm_param {{ use_global_stats: {str(stored).lower()} }}"),
        layer("Scale", "n", "n", "scale_param { bias_term: true }", name="scale"),
        layer(activation, "n", "n", name="act"),
        layer("Convolution", "n", top, f"convolution_param {{ {window} }}"),
    ]


def test_cpu_results_repeat_exactly_and_hold_for_any_number_of_threads():
    convolution = layer("Convolution", "x", "c", "convolution_param { num_output: 40 kernel_size: 3 }")
    text = "\n".join(["# phase: TRAIN", FORCE, inputs(x=(6, 20, 30, 30)), convolution, layer("LRN", "c", "y")])
    usual = get_threads()
    try:
        caffe.set_threads(1)
        alone = everything(text)
        caffe.set_threads(5)
        first, second = everything(text), everything(text)
    finally:
        caffe.set_threads(usual)
    for one, five, again in zip(alone, first, second, strict=True):
        np.testing.assert_array_equal(five, again)
        assert_close(five, one)


def test_the_kernels_pass_on_the_narrowest_vectors():
    command = [sys.executable, "-m", "caffe_cli", "test-layer", "examples/conv.prototxt", "--layer", "grouped"]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "direct" in done.stdout, done.stdout + done.stderr


@given(st.sampled_from([3, 5]), st.sampled_from([24, 33, 64, 150]), st.sampled_from([40, 64, 150]), st.data())
def test_winograd(monkeypatch, taps, depth, outputs, data):
    monkeypatch.setattr(winograd_setup, "_TRANSFORM_COST", -1e6)  # It pays at any size.
    groups, pad = data.draw(st.integers(1, 2)), [data.draw(st.integers(0, taps)) for _ in "hw"]
    # With a stride, some classes of the data's gradient meet 3×3 or 5×5 taps.
    window = data.draw(st.sampled_from([f"kernel_size: {taps}"] * 2 + [f"kernel_size: {2 * taps + 1} stride: 2"]))
    param = f"convolution_param {{ num_output: {outputs * groups} group: {groups} {window} pad: {pad} }}"
    shape = (data.draw(st.integers(1, 3)), depth * groups, data.draw(sides), data.draw(sides))
    check(shape, layer(data.draw(st.sampled_from(["Convolution", "Deconvolution"])), "x", "y", param))


@given(channels, st.integers(8, 30), st.integers(1, 3), st.sampled_from(["MAX", "AVE"]))
def test_pyramid(device, depth, side, height, method):
    shape = (2, depth, side // 4 * 4, side // 4 * 4 + 3)
    check(shape, layer("SPP", "x", "y", f"spp_param {{ pyramid_height: {height} pool: {method} }}"))


@given(st.permutations(range(4)), st.lists(st.sampled_from([1, 2, 5, 18]), min_size=4, max_size=4))
def test_reordering_axes(device, order, shape):
    check(shape, layer("Permute", "x", "y", f"permute_param {{ order: {order} }}"))


@given(st.sampled_from([3, 16, 33]), st.integers(1, 9), st.sampled_from(["PReLU", "ReLU", "ReLU6"]), st.booleans())
def test_a_sum_after_an_activation(device, depth, side, activation, normalised):
    lines = [conv("x", "c", depth, f"kernel_size: 3 pad: 1 bias_term: {not normalised}")]
    lines += [layer("BatchNorm", "c", "c", name="norm")] * normalised
    lines += [layer(activation, "c", "a"), layer("Eltwise", "x a", "y")]
    check((3, depth, side + 1, side + 2), *lines)
    text = "\n".join(["# phase: TEST", inputs(x=(3, depth, side, side + 1)), *lines])
    assert_close(*(load(text, precision=precision).forward()["y"] for precision in ("fp32", "fp64")))
