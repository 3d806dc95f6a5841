"""A Crop without fields, as HED and the first FCN nets have it."""

import numpy as np
import pytest

from caffe_layers.layer import warn_once
from tests.support import conv, inputs, layer, make_net, normal


@pytest.fixture(autouse=True)
def fresh_warnings():
    warn_once.cache_clear()


def pool(bottom, top):
    return layer("Pooling", bottom, top, "pooling_param { kernel_size: 2 stride: 2 }")


def upsample(bottom, top, factor):
    return layer(
        "Deconvolution",
        bottom,
        top,
        f"convolution_param {{ num_output: 1 kernel_size: {2 * factor} stride: {factor} }}",
    )


def offsets(net):
    return [each.offsets[2:] for each in net.layers if each.type == "Crop"]


def test_heds_offsets(caplog):
    lines = [inputs(x=(1, 1, 21, 30)), conv("x", "p0", 1, "kernel_size: 3 pad: 35"), layer("Crop", "p0 x", "y0")]
    for n in range(1, 5):
        lines += [pool(f"p{n - 1}", f"q{n}"), conv(f"q{n}", f"p{n}", 1), layer("ReLU", f"p{n}", f"p{n}", name=f"r{n}")]
        lines += [upsample(f"p{n}", f"u{n}", 2**n), layer("Crop", f"u{n} x", f"y{n}")]
    assert offsets(make_net(*lines)) == [[each, each] for each in (34, 35, 36, 38, 42)]
    assert "'y4' is cropped at [42, 42]" in caplog.text


def test_fcn_16s_gets_the_offsets_that_its_authors_later_wrote_out():
    lines = [inputs(x=(1, 1, 64, 64)), conv("x", "p0", 1, "kernel_size: 3 pad: 100")]
    lines += [pool(f"p{n}", f"p{n + 1}") for n in range(5)]
    lines += [conv("p5", "fc", 1, "kernel_size: 7"), upsample("fc", "up", 2), layer("Crop", "p4 up", "skip")]
    lines += [layer("Eltwise", "skip up", "sum"), upsample("sum", "big", 16), layer("Crop", "big x", "y")]
    assert offsets(make_net(*lines)) == [[5, 5], [27, 27]]


def test_an_identity_filter_gives_the_image_back_in_the_older_syntax_too(device):
    net = make_net(
        "input: 'x' input_dim: [1, 1, 6, 7]",
        "layers { name: 'c' type: CONVOLUTION bottom: 'x' top: 'c'",
        "convolution_param { num_output: 1 kernel_size: 3 pad_h: 9 pad_w: 2 } }",
        "layers { name: 'y' type: CROP bottom: 'c' bottom: 'x' top: 'y' }",
    )
    net.params["c"][0].data[..., 1, 1], x = 1, normal(1, 1, 6, 7)
    np.testing.assert_allclose(net.forward(x=x)["y"], x, atol=1e-5)


@pytest.mark.parametrize(
    ("window", "fields", "advice"),
    [
        ("kernel_size: 3 pad: 9", "crop_param { offset: 0 }", None),
        ("kernel_size: 3 pad: 9", "crop_param { axis: 2 }", None),
        ("kernel_size: 4 pad: 9", "", None),
        ("kernel_size: 3 pad: 1", "", None),
        ("kernel_size: 3 pad: 3", "", "offset: [2, 2]"),
        ("kernel_size: 3 pad: 6 dilation: 5", "", "offset: [1, 1]"),
    ],
)
def test_other_nets_keep_caffes_offset(window, fields, advice, caplog):
    net = make_net(inputs(x=(1, 1, 6, 7)), conv("x", "c", 1, window), layer("Crop", "c x", "y", fields))
    assert offsets(net) == [[0, 0]]
    assert advice in caplog.text if advice else not caplog.text
