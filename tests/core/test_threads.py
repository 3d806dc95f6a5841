import subprocess
import sys

import numpy as np
import pytest

from caffe_core import caffe_copy
from tests.support import ROOT

LARGE = 3_000_001


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("step", [1, 2])
def test_a_large_copy_has_every_value(dtype, step):
    source, target = (np.arange(LARGE) % 251).astype(dtype), np.full(step * LARGE, -1, np.float32)
    caffe_copy(source, target[::step])
    assert np.array_equal(target[::step], source) and (target == -1).sum() == (step - 1) * LARGE


@pytest.mark.parametrize("size", [2, LARGE])
def test_a_copy_refuses_to_cut_off_fractions(size):
    target = np.zeros(size, int)
    with pytest.raises(TypeError, match="Cannot cast"):
        caffe_copy(np.full(size, 1.5), target)
    assert not target.any()


def test_a_large_copy_may_overlap_its_source():
    values = np.arange(LARGE, dtype=np.float32)
    caffe_copy(values[:-1], values[1:])
    assert np.array_equal(values[1:], np.arange(LARGE - 1))


def test_a_large_copy_works_after_the_main_thread_has_ended():
    script = f"""
import atexit, numpy as np, caffe, caffe_core
caffe.set_threads(2)
target = np.zeros({LARGE})
atexit.register(lambda: (caffe_core.caffe_copy(np.ones({LARGE}), target), print(int(target.sum()))))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == [str(LARGE)], done.stderr
