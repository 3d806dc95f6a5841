"""What plans look like, and when they are made again."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import caffe
from caffe import CaffeError
from caffe.plan import Plan
from tests.support import FORCE, assert_close, conv, dense, inputs, layer, make_net, normal

BLOCK = [
    inputs(x=(2, 8, 6, 6)),
    conv("x", "c", 8),
    layer("BatchNorm", "c", "c", name="norm"),
    layer("Scale", "c", "c", name="scale"),
    layer("Eltwise", "x c", "sum"),
    layer("ReLU", "sum", "sum", name="act"),
]


def plan_of(net):
    net.forward()
    (plan,) = net.passes.planner.stages(0, len(net.layers) - 1, net.settings)
    return plan


def groups(net):
    return [" ".join(node.layer.name for node in bound.step.nodes) for bound in plan_of(net).steps if bound.step.nodes][
        1:
    ]


@pytest.fixture
def plans_made(monkeypatch):
    made, build = [], Plan.__init__
    monkeypatch.setattr(
        Plan, "__init__", lambda self, *arguments: (made.append(weakref.ref(self)), build(self, *arguments))[1]
    )
    return made


def test_inference_folds_a_block_and_training_keeps_the_product(device):
    assert groups(make_net(*BLOCK)) == ["c norm scale sum act"]
    assert groups(make_net(FORCE, *BLOCK, phase=caffe.TRAIN)) == ["c", "norm scale sum act"]
    assert groups(make_net(*BLOCK, fuse=False)) == ["c", "norm", "scale", "sum", "act"]


def test_a_blob_that_was_asked_for_is_kept_from_then_on(device):
    net = make_net(*BLOCK)
    net.forward(blobs=["c"])
    assert groups(net) == ["c norm scale", "sum act"]


def test_layouts_change_only_at_the_ends_of_a_net_of_common_layers(device):
    net = make_net(
        FORCE,
        inputs(x=(2, 3, 6, 6)),
        conv("x", "a", 8),
        layer("PReLU", "a", "b"),
        layer("Deconvolution", "b", "c", "convolution_param { num_output: 8 kernel_size: 4 stride: 2 }"),
        layer("Crop", "c b", "d"),
        layer("Slice", "d", "e f"),
        layer("Sigmoid", "e", "g"),
        layer("TanH", "f", "h"),
        layer("Eltwise", "g h", "i", "eltwise_param { operation: PROD }"),
        layer("Softmax", "i", "y"),
    )
    kernels = [bound.kernel for bound in plan_of(net).steps]
    assert [kernel for kernel in kernels if kernel.startswith("to ")] == ["to channels-last", "to NCHW"]


def test_inference_reuses_its_buffers(device):
    def size(depth):
        layers = [layer("Sigmoid", f"x{index}", f"x{index + 1}") for index in range(depth)]
        return plan_of(make_net(inputs(x0=(4, 100)), *layers)).nbytes

    assert size(300) == size(30) <= 30 * 4 * 400


def test_training_keeps_only_the_data_that_backward_reads(device):
    pooling = layer("Pooling", "a", "p", "pooling_param { kernel_size: 2 stride: 2 }")
    lines = (
        conv("x", "a", 8),
        layer("ReLU", "a", "a", name="act"),
        pooling,
        layer("Dropout", "p", "d"),
        conv("d", "y", 8),
    )
    net = make_net(FORCE, inputs(x=(2, 3, 8, 8)), *lines, phase=caffe.TRAIN)
    assert {value.name for value in plan_of(net).stored["data"]} == {"x", "p", "d", "y"}


def test_a_pyramid_of_sizes_is_planned_once(device, plans_made):
    net = make_net(inputs(x=(1, 3, 4, 4)), conv("x", "y", 4))
    counts = []
    for _ in range(3):
        for side in range(40, 8, -4):
            net.blobs["x"].reshape(1, 3, side, side)
            assert net.forward()["y"].shape == (1, 4, side, side)
        counts.append(len(plans_made))
    assert counts == [8, 8, 8]


def test_plans_for_old_shapes_do_not_pile_up(device, plans_made):
    net = make_net(inputs(x=(100, 2)), layer("ReLU", "x", "y"))
    for rows in range(100, 0, -1):
        net.blobs["x"].reshape(rows, 2)
        net.forward()
    gc.collect()
    assert sum(plan() is not None for plan in plans_made) <= 17


def test_plans_for_old_ranges_do_not_pile_up(plans_made):
    net = make_net(inputs(x0=(1, 2)), *(layer("ReLU", f"x{index}", f"x{index + 1}") for index in range(40)))
    for name in net._layer_names:
        net.forward(end=name)
    gc.collect()
    assert sum(plan() is not None for plan in plans_made) <= 17


def test_hidden_blobs_are_those_of_their_pass_whatever_changed_since(device):
    net = make_net(FORCE, inputs(x=(1, 1)), dense("x", "a", 1), layer("ReLU", "a", "b"), dense("b", "y", 1))
    net.params["a"][0].data[...], net.params["y"][0].data[...] = 2, 5
    net.forward(x=np.array([[3]]))
    net.backward(y=np.array([[1]]))
    net.params["a"][0].data[...], net.params["y"][0].data[...] = 7, 11
    net.forward(x=np.array([[-1]]))
    net.params["a"][0].data[...] = net.blobs["x"].data[...] = 0
    assert (net.blobs["a"].data.item(), net.blobs["a"].diff.item()) == (-7, 5)


def test_an_edit_through_a_held_array_is_seen(device):
    net = make_net(inputs(x=(1, 1, 1, 1)), conv("x", "y", 1, "kernel_size: 1 bias_term: false"))
    weights, x = net.params["y"][0].data.ravel(), net.blobs["x"].data
    for step in range(1, 5):
        weights[0], x[...] = step, 10 * step
        assert net.forward()["y"].item() == 10 * step * step


def test_set_cpu_data_feeds_a_net(device):
    net, array = make_net(inputs(x=(1, 2)), layer("AbsVal", "x", "y")), np.zeros((1, 2), np.float32)
    net.forward()
    net.blobs["x"].set_cpu_data(array)
    for step in range(3):
        array[...] = -step
        assert net.forward()["y"].tolist() == [[step, step]]


@pytest.mark.gpu
def test_a_net_follows_the_mode():
    net, results = make_net(FORCE, *BLOCK, phase=caffe.TRAIN), []
    for choose in (caffe.set_mode_cpu, caffe.set_mode_gpu, caffe.set_mode_gpu, caffe.set_mode_cpu):
        choose()
        net.forward(x=normal(2, 8, 6, 6))
        net.backward(sum=normal(2, 8, 6, 6, seed=1))
        results.append(net.params["c"][0].diff / (len(results) + 1))
    for result in results[1:]:
        assert_close(result, results[0])


def test_two_threads_can_each_run_a_net(device):
    nets = [make_net(*BLOCK) for _ in range(2)]
    expected = [net.forward(x=normal(2, 8, 6, 6))["sum"].copy() for net in nets]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda net: [net.forward()["sum"].copy() for _ in range(100)], nets))
    assert all((np.array(run) == wanted).all() for run, wanted in zip(runs, expected, strict=True))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_the_kernels():
    net = make_net(inputs(x=(8, 16, 20, 20)), conv("x", "y", 16))
    expected = net.forward(x=normal(8, 16, 20, 20))["y"].copy()
    net.blobs["y"].data[...] = 0
    if not (child := os.fork()):
        os._exit(int(not np.array_equal(net.forward()["y"], expected)))
    assert os.waitpid(child, 0)[1] == 0


def test_forward_and_backward_check_their_arguments():
    net = make_net(FORCE, *BLOCK)
    with pytest.raises(CaffeError, match="layer 'act' \\(ReLU\\): backward needs a forward pass first"):
        net.backward()
    with pytest.raises(CaffeError, match="no layer 'nrm'; did you mean 'norm'"):
        net.forward(end="nrm")
    with pytest.raises(CaffeError, match=r"given are \['data'\], but the inputs are \['x'\]"):
        net.forward(data=np.zeros(1))
    with pytest.raises(CaffeError, match="is 2x8x6x5, but the blob is 2x8x6x6"):
        net.forward(x=np.zeros((2, 8, 6, 5)))


def test_a_partial_pass_starts_from_what_the_user_wrote(device):
    net = make_net(
        FORCE, inputs(x=(1,)), *(layer("Power", a, b, "power_param { scale: 2 }") for a, b in ["xa", "ab", "by"])
    )
    for _ in range(2):  # The second round runs on plans that were cut to fit.
        assert net.forward(x=np.array([1]), end="b")["b"] == 4
        net.blobs["a"].data[...] = 10
        assert net.forward(start="b")["y"] == 40
        net.forward()
        net.blobs["b"].diff[...] = 3
        assert net.backward(start="b")["x"] == 12


def test_a_sum_follows_an_activation_in_one_step(device):
    lines = *BLOCK[:4], layer("ReLU", "c", "c", name="act"), BLOCK[4]
    assert groups(make_net(*lines)) == ["c norm scale act sum"]
    assert groups(make_net(FORCE, *lines, phase=caffe.TRAIN)) == ["c", "norm scale act sum"]


@pytest.mark.gpu
@pytest.mark.parametrize("side", ["mutable_cpu_data", "mutable_gpu_data"])
def test_inference_leaves_its_filters_on_the_host_unless_they_keep_changing(side, plans_made):
    caffe.set_mode_gpu()
    net = make_net(inputs(x=(1, 8, 1, 1)), conv("x", "y", 8, "kernel_size: 1 bias_term: false"))
    weights, x = net.params["y"][0], np.ones((1, 8, 1, 1))
    net.forward()
    assert weights.memory["data"].can_be_borrowed
    for step in range(1, 8):
        getattr(weights, side)()[...] = step
        assert net.forward(x=x)["y"].ravel().tolist() == [8 * step] * 8
    assert not weights.memory["data"].can_be_borrowed and len(plans_made) == 2


@pytest.mark.parametrize(("plain_outputs", "held"), [(2, True), (4000, False)])
def test_blas_is_held_to_one_thread_only_while_kernels_have_most_of_the_work(monkeypatch, plain_outputs, held):
    def blas_threads():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    product = f"inner_product_param {{ num_output: {plain_outputs} transpose: true }}"
    net = make_net(inputs(x=(1, 512, 4, 4)), conv("x", "c", 8), layer("InnerProduct", "c", "y", product))
    seen = []
    monkeypatch.setattr(net.layers[-1], "forward", lambda bottom, top: seen.append(blas_threads()))
    with threadpoolctl.threadpool_limits(2, "blas"):
        net.forward()
        assert seen == [{1 if held else 2}] and blas_threads() == {2}
