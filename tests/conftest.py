import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import caffe
from caffe_core import cuda, current_device

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Compiled kernels are kept between runs, but not in the user's own cache."""
    os.environ.setdefault("CAFFE_PY_CACHE", str(config.rootpath / ".kernel_cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            cuda.gpu_count()
        except caffe.CaffeError as error:
            pytest.skip(str(error))


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_interrupts():
    """A shell starts a background job with Ctrl-C ignored, and some tests press it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def fresh_settings():
    caffe.set_random_seed(0)
    yield
    caffe.set_mode_cpu()


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test once in each mode."""
    if request.param == "gpu":
        caffe.set_mode_gpu()
    return current_device()


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
