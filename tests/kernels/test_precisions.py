"""Each precision keeps its bound on the GPU, whichever kernel runs and however large the values are."""

import numpy as np
import pytest

import caffe
from caffe_cli.checking.layer_checks import TOLERANCES
from caffe_kernels.cuda.conv import convolution
from caffe_kernels.cuda.runtime import driver
from tests.conformance.procedure import load
from tests.kernels.test_against_plain import check
from tests.net.test_planning import plan_of
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal

pytestmark = pytest.mark.gpu
PRECISIONS = ["fp32", "tf32", "fp16", "bf16"]


@pytest.fixture(autouse=True)
def on_the_gpu():
    caffe.set_mode_gpu()


@pytest.fixture(params=["this GPU", "an older GPU", "a GPU with weak tensor cores", "no tensor cores"])
def kind_of_gpu(request, monkeypatch):
    """Takes the paths of other GPUs, which a newer one can run too."""
    if request.param == "an older GPU":
        monkeypatch.setattr(driver.Gpu, "architecture", property(lambda gpu: f"sm_{gpu.capability}"))
    elif request.param == "a GPU with weak tensor cores":
        monkeypatch.setattr(convolution, "_STRONG_TENSOR_CORES", ())
    elif request.param == "no tensor cores":
        monkeypatch.setattr(convolution.TensorCoreConvolver, "accepts", lambda *arguments: False)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("window", ["kernel_size: 5 pad: 2", "kernel_size: 3 stride: 2"])
def test_convolution(kind_of_gpu, window, precision):
    product = layer("Convolution", "x", "y", f"convolution_param {{ num_output: 128 {window} }}")
    check((16, 48, 27, 27), product, precision=precision)


def test_a_module_with_every_shortcut(kind_of_gpu):
    branches = [conv("a", "b", 16), conv("a", "c", 8, "kernel_size: 1"), layer("Concat", "b c", "y")]
    check((2, 8, 6, 6), conv("x", "a", 16), layer("ReLU", "a", "a", name="act"), *branches)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("rounding", ["CEIL", "FLOOR"])
@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((3, 3, 9, 12), "kernel_size: 3 pad: 1"),
        ((2, 16, 14, 17), "kernel_size: 3 stride: 2 dilation: 2"),
        ((1, 512, 5, 4), "kernel_size: 3 pad: 2"),
    ],
)
def test_a_convolution_pools_its_own_result(shape, window, rounding, precision):
    pooling = layer("Pooling", "c", "y", f"pooling_param {{ kernel_size: 2 stride: 2 round_mode: {rounding} }}")
    leaky = layer("PReLU", "c", "c", name="act")
    text = "\n".join([inputs(x=shape), conv("x", "c", 40, window), leaky, pooling])
    net, judge = (load(text, precision=each) for each in (precision, "fp64"))
    for each in (net, judge):
        each.params["act"][0].data[::2] *= -1  # These do not commute with the maximum.
    assert_close(net.forward()["y"], judge.forward()["y"], TOLERANCES[precision])
    assert max(len(bound.step.nodes) for bound in plan_of(net).steps) == 3


def test_a_very_long_sum_keeps_fp32s_bound():
    check((1, 2048, 8, 8), layer("Convolution", "x", "y", "convolution_param { num_output: 32 kernel_size: 7 }"))
    check((16, 4, 200, 200), layer("Convolution", "x", "y", "convolution_param { num_output: 8 kernel_size: 1 }"))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_inner_product(precision):
    check((64, 512), layer("InnerProduct", "x", "y", "inner_product_param { num_output: 256 }"), precision=precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("shape", "outputs"), [((1, 4099), 1000), ((5, 6, 7, 7), 33), ((200, 64), 16)])
def test_inner_product_in_inference(precision, shape, outputs):
    text = "\n".join([inputs(x=shape), dense("x", "y", outputs), layer("ReLU", "y", "y", name="act")])
    found, wanted = (load(text, precision=each).forward()["y"] for each in (precision, "fp64"))
    assert_close(found, wanted, TOLERANCES[precision])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("weight_size", [1e-9, 1e7])
def test_every_image_keeps_the_bound_whatever_its_size_beside_the_others(precision, weight_size):
    sizes = np.array([1e-20, 1, 1e20, 1e-8], np.float32).reshape(-1, 1, 1, 1)
    rising = np.geomspace(1e-6, 1, 96, dtype=np.float32).reshape(
        -1, 1, 1
    )  # Later channels would overflow a first guess.
    results = []
    for each in (precision, "fp64"):
        net = make_net(
            FORCE, inputs(x=(4, 96, 3, 3)), conv("x", "y", 32, "kernel_size: 1 bias_term: false"), precision=each
        )
        net.params["y"][0].data[...] = normal(32, 96, 1, 1) * np.float32(weight_size)
        results.append(
            [
                *net.forward(x=normal(4, 96, 3, 3) * sizes * rising)["y"],
                *net.backward(y=normal(4, 32, 3, 3) * sizes)["x"],
            ]
        )
    for found, wanted in zip(*results, strict=True):
        assert_close(found, wanted, TOLERANCES[precision])
