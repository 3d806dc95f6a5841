"""Running a documented command or program as it is written."""

import glob
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from click.testing import CliRunner

from caffe_cli.main import main
from tests.support import ROOT

OUTPUTS = ("--json", "--html", "--output", "--draw")


def gpu_marks(example):
    return [pytest.mark.gpu] * bool(re.search(r"-gpu\b|set_mode_gpu", example))


def ci_lines():
    return [line.strip("()") for line in (ROOT / ".ci/run").read_text().splitlines()]


def run(command):
    def expanded(word):
        return [word] if f"'{word}'" in command else sorted(glob.glob(word)) or [word]  # noqa: PTH207

    words = [name for word in shlex.split(command)[1:] for name in expanded(word)]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    outputs = [path for flag, path in itertools.pairwise(words) if flag in OUTPUTS and path != "-"]
    assert all(Path(path).exists() for path in outputs)
    return result.output


def in_shell(command):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    variables = os.environ | {"PATH": path, "GLOG_minloglevel": "0"}
    done = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def under_mpi(command, monkeypatch):
    if not shutil.which("mpirun") or subprocess.call([sys.executable, "-c", "from mpi4py import MPI"]):
        pytest.skip("needs mpirun and mpi4py")
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"):
        monkeypatch.setenv(name, "1")
    return in_shell(command)
