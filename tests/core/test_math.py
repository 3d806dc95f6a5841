import itertools
import math

import numpy as np
import pytest

import caffe
import caffe_core as core
from tests.support import assert_close, host, normal

A, B, Y = [0.5, 2.0, 3.0], [-4.0, 0.25, 1.0], [1.0, -2.0, 8.0]


@pytest.fixture(params=[np.float32, np.float64])
def put(request, device):
    return lambda values: device.xp.array(values, request.param)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a, b, y: core.caffe_set(3, y), lambda a, b, y: 3),
        (lambda a, b, y: core.caffe_gpu_set(3, y), lambda a, b, y: 3),
        (lambda a, b, y: core.caffe_axpy(2, a, y), lambda a, b, y: 2 * a + y),
        (lambda a, b, y: core.caffe_axpby(2, a, -3, y), lambda a, b, y: 2 * a - 3 * y),
        (lambda a, b, y: core.caffe_scal(2, y), lambda a, b, y: 2 * y),
        (lambda a, b, y: core.caffe_scale(2, a, y), lambda a, b, y: 2 * a),
        (lambda a, b, y: core.caffe_add_scalar(2, y), lambda a, b, y: y + 2),
        (core.caffe_add, lambda a, b, y: a + b),
        (core.caffe_sub, lambda a, b, y: a - b),
        (core.caffe_mul, lambda a, b, y: a * b),
        (core.caffe_div, lambda a, b, y: a / b),
        (lambda a, b, y: core.caffe_abs(b, y), lambda a, b, y: math.fabs(b)),
        (lambda a, b, y: core.caffe_exp(b, y), lambda a, b, y: math.exp(b)),
        (lambda a, b, y: core.caffe_log(a, y), lambda a, b, y: math.log(a)),
        (lambda a, b, y: core.caffe_powx(a, 1.5, y), lambda a, b, y: a**1.5),
        (lambda a, b, y: core.caffe_sign(b, y), lambda a, b, y: math.copysign(1, b)),
    ],
)
def test_elementwise_helpers(put, call, expected):
    y = put(Y)
    call(put(A), put(B), y)
    assert_close(host(y), list(map(expected, A, B, Y)), 1e-6)


def test_reductions(put):
    assert (core.caffe_dot(put(A), put(B)), core.caffe_asum(put(B))) == (1.5, 5.25)


@pytest.mark.parametrize(
    ("trans_a", "trans_b", "stack"), list(itertools.product([False, True], [False, True], [(), (2,)]))
)
def test_gemm(put, trans_a, trans_b, stack):
    a, b, c = normal(*stack, 3, 4), normal(4, 5, seed=1), normal(*stack, 3, 5, seed=2)
    result = put(c)
    core.caffe_gemm(
        trans_a, trans_b, 2, put(a.swapaxes(-1, -2) if trans_a else a), put(b.T if trans_b else b), 0.5, result
    )
    assert_close(host(result), 2 * np.einsum("...ik,kj->...ij", a, b) + 0.5 * c)


def test_gemv_does_not_read_its_result_when_beta_is_zero(put):
    y = put([math.nan] * 3)
    core.caffe_gemv(True, 2, put([A, B]), put([1, -1]), 0, y)
    assert host(y).tolist() == [9, 3.5, 4]


def test_gemm_refuses_mismatched_shapes(put):
    with pytest.raises(caffe.CaffeError, match="2x3 by 2x3 into 2x3"):
        core.caffe_gemm(False, False, 1, put([A, B]), put([A, B]), 0, put([A, B]))


def test_copy_goes_in_every_direction(device):
    for sender, receiver in itertools.product([np, device.xp], repeat=2):
        target = receiver.zeros((2, 2), np.float32)
        core.caffe_copy(sender.arange(8.0)[::2], target)
        core.caffe_copy(target, target)
        assert host(target).tolist() == [[0, 2], [4, 6]]
    with pytest.raises(caffe.CaffeError, match="3 values into 4"):
        core.caffe_copy(np.zeros(3), target)
