import sys

import pytest

import caffe
from caffe_core import Device, cuda, current_device


def test_gpu_mode_without_a_gpu_is_an_error_and_changes_nothing(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(cuda, "cupy", cuda.cupy.__wrapped__)
    with pytest.raises(caffe.CaffeError, match=r"no usable GPU.*cuda12"):
        caffe.set_mode_gpu()
    assert current_device() == Device()
