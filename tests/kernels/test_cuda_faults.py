import os
import subprocess
import sys

import pytest

from tests.support import ROOT

# A fault ruins its process's CUDA context, so this runs in a process of its own.
WILD_WRITE = """
import cupy
from caffe_cli.main import main
from caffe_layers.activation.bnll import BNLL

wild = cupy.RawKernel('extern "C" __global__ void wild() { *(int*)8 = 1; }', "wild")
BNLL.is_formula = False
BNLL.forward = lambda self, bottom, top: wild((1,), (1,), ())
main(["time", "--type", "BNLL", "--shape", "2x3", "--gpu", "0"])
"""


@pytest.mark.gpu
def test_a_fault_on_the_gpu_is_reported_with_its_layer():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", WILD_WRITE], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    assert "layer 'BNLL' (BNLL): CUDA failed: cudaErrorIllegalAddress" in done.stderr
