"""Kernels count in 32 bits. A batch of equal images, with nearly 2³¹ elements, must give what one image does."""

import gc

import pytest

import caffe
from caffe_core import cuda
from tests.support import assert_close, conv, inputs, layer, make_net, normal

pytestmark = pytest.mark.gpu
IMAGE, MOST_IMAGES = (32, 1024, 1024), 63


def last_image_and_gradient(images, precision, learns):
    caffe.set_random_seed(0)
    net = make_net(
        inputs(x=(images, *IMAGE)),
        conv("x", "c", 32),
        layer("BatchNorm", "c", "c", "batch_norm_param { use_global_stats: false }", name="norm"),
        layer("ReLU", "c", "c", name="act"),
        conv("c", "d", 32, "kernel_size: 3 pad: 1 group: 32"),
        layer("Pooling", "d", "y", "pooling_param { kernel_size: 3 stride: 2 }"),
        precision=precision,
        gradients=caffe.Gradients(wanted=learns, from_outputs=True),
    )
    cupy, (x, y) = cuda.cupy(), map(net.blobs.get, "xy")
    x.mutable_gpu_data()[...] = cupy.asarray(normal(*IMAGE))
    net.passes.forward(0, len(net.layers) - 1, net.settings)
    if learns:
        y.mutable_gpu_diff()[...] = cupy.asarray(normal(*y.shape[1:]))
        net.passes.backward(0, len(net.layers) - 1, net.settings)
    return y.gpu_data()[-1].get(), net.params["c"][0].diff / images


@pytest.mark.parametrize(("precision", "learns", "tolerance"), [("fp32", False, 2e-5), ("bf16", True, 1e-2)])
def test_the_last_image_of_the_largest_batch(precision, learns, tolerance):
    caffe.set_mode_gpu()
    if cuda.cupy().cuda.Device().mem_info[0] < 45 << 30:
        pytest.skip("needs 45 GiB of free GPU memory")
    one, many = (last_image_and_gradient(images, precision, learns) for images in (1, MOST_IMAGES))
    gc.collect()
    cuda.cupy().get_default_memory_pool().free_all_blocks()
    for found, wanted in zip(many, one, strict=True):
        assert_close(found, wanted, tolerance)
