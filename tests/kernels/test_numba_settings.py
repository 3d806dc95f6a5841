"""Numba's settings belong to the user's own code, and kernels come out the same under all of them."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import numba, caffe
from numba.core.registry import cpu_target
from caffe_cli.nets.lone_layer import describe_layer, lone_net

def settings():
    return dict(vars(numba.config)), cpu_target.target_context.codegen()

numba.config.FULL_TRACEBACKS = 1
before = settings()
net = caffe.Net(lone_net(describe_layer("Sigmoid", "", 1), [(2, 8)]), caffe.TEST)
assert (net.forward()["top0"] == 0.5).all() and settings() == before
"""


def kernels(folder, config="", **variables):
    (folder / ".numba_config.yaml").write_text(config)
    environment = os.environ | {f"NUMBA_{name}": value for name, value in variables.items()}
    environment |= {"CAFFE_PY_CACHE": str(folder), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stdout, done.stdout[:500] + done.stderr
    return {path.name: path.read_bytes() for path in folder.glob("cpu/*")}


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return kernels(tmp_path_factory.mktemp("usual"))


@pytest.mark.parametrize(
    "settings",
    [
        {"DISABLE_JIT": "1", "OPT": "0", "BOUNDSCHECK": "1", "DEBUGINFO": "1", "DEBUG": "1", "DUMP_IR": "1"},
        {"config": "opt: 0\ncpu_name: generic\nloop_vectorize: 0\nslp_vectorize: 1\nnum_threads: 1"},
    ],
)
def test_kernels_are_the_same_and_the_settings_stay(settings, usual, tmp_path):
    assert usual and kernels(tmp_path, **settings) == usual


def test_a_setting_that_numba_rejects_is_bad_input(tmp_path):
    command = [sys.executable, "-m", "caffe_cli", "time", "--type", "Sigmoid", "--shape", "2x8"]
    environment = os.environ | {"NUMBA_NUM_THREADS": "0", "CAFFE_PY_CACHE": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "NUMBA_ variable" in done.stderr
