import statistics

import numpy as np
import pytest

import caffe
import caffe_core as core
from caffe_core.random import random_bits
from tests.support import host


@pytest.fixture(params=[np.float32, np.float64])
def put(request, device):
    return lambda values: device.xp.array(values, request.param)


@pytest.mark.parametrize(
    ("draw", "mean", "variance"),
    [
        (lambda out: core.caffe_rng_uniform(-1, 5, out), 2, 3),
        (lambda out: core.caffe_rng_gaussian(-1, 2, out), -1, 4),
        (lambda out: core.caffe_rng_bernoulli(0.3, out), 0.3, 0.21),
    ],
)
def test_random_draws_have_their_moments_and_follow_the_seed(put, draw, mean, variance):
    on_host, on_device, later = np.zeros(100_000, np.float32), put(np.zeros(100_000)), np.zeros(100_000, np.float32)
    for out in (on_host, on_device):
        caffe.set_random_seed(5)
        draw(out)
    draw(later)
    assert np.array_equal(on_host, host(on_device)) and not np.array_equal(on_host, later)
    assert (on_host.mean(), on_host.var()) == pytest.approx((mean, variance), rel=0.02)


def test_counted_bits_are_even_and_unrelated_between_draws_and_neighbours():
    index = np.arange(100_000, dtype=np.uint32)
    first, second = (random_bits(np.uint32(7), np.uint32(draw), index) / 2**32 for draw in (1, 2))
    assert np.histogram(first, 10, (0, 1))[0] == pytest.approx(10_000, rel=0.04)
    assert max(abs(np.corrcoef(a, b)[0, 1]) for a, b in [(first, second), (first[1:], first[:-1])]) < 0.012


def test_gaussian_draws_follow_the_bell_and_not_their_neighbours():
    core.caffe_rng_gaussian(0, 1, draws := np.zeros(400_001))
    limits = np.linspace(-4, 4, 33)
    wanted = [statistics.NormalDist().cdf(limit) for limit in limits]
    assert (draws[:, None] < limits).mean(axis=0) == pytest.approx(wanted, abs=0.003)
    assert max(abs(np.corrcoef(each[1:], each[:-1])[0, 1]) for each in (draws, draws**2)) < 0.006
