"""Our kernels and the host program's Numba code do not affect each other, and a Numba that fails is survived."""

import ast
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from caffe_kernels import cpu
from caffe_kernels.backend import Task
from tests.solvers.support import REGRESSION, make_solver, weights_of
from tests.support import ROOT, assert_close, dense, inputs, layer, make_net, normal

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


# Each call of `compiled` gives the IR of new functions. By default LLVM unrolls the first loop, but not the second.
HOST_PROGRAM = """
import math, numba
from numba import types
from tests.support import conv, inputs, make_net

def plain_loop(x, step):
    total = 0
    for i in range(len(x)):
        total = total * 3 + x[i] // step
    return total

def loop_with_calls(x, step):
    for i in range(len(x)):
        x[i] = math.erf(x[i] * step)

def built_ins(x, step):
    return min(x[0], step), divmod(x[1], step), int(step / 2), len(range(step))

def compiled():
    array, pointer = (types.int64[::1], types.int64), (types.CPointer(types.float32),)
    cases = [(plain_loop, array), (loop_with_calls, array), (built_ins, array)]
    for function, signature in [*cases, (lambda p: p + 1, pointer), (lambda p: bool(p), pointer)]:
        try:
            yield numba.njit(signature, error_model="numpy")(function).inspect_llvm(signature)
        except numba.TypingError:
            yield "is rejected"

before = list(compiled())
make_net(inputs(x=(1, 4, 3, 3)), conv("x", "y", 4)).forward()
for pair in zip(before, compiled()):
    print(*pair, sep="\\f", end="\\v")
"""

TRAINING_PROGRAM = """
import sys, numpy as np
{damage}
from tests.kernels.test_numba import train_and_detect
np.savez("results", *train_and_detect())
print("numba" in sys.modules)
"""


def train_and_detect():
    """Uses a net's kernels, a formula with np.where, a solver's update, box suppression and a timed program."""
    layers = [
        *REGRESSION[:1],
        dense("x", "z", 2),
        layer("Power", "z", "y", "power_param { power: 0.5 shift: 20 }"),
        REGRESSION[2],
    ]
    solver = make_solver("", layers)
    solver.net.blobs["x"].data[...] = normal(3, 4)
    solver.step(2)
    detector = make_net(
        inputs(offsets=(1, 8), scores=(1, 4), priors=(1, 2, 8)),
        layer("DetectionOutput", "offsets scores priors", "found", "detection_output_param { num_classes: 2 }"),
    )
    priors = np.reshape([0, 0, 0.5, 0.5] * 2 + [0.1] * 8, (1, 2, 8))
    found = detector.forward(offsets=np.zeros((1, 8)), scores=np.array([[0.2, 0.8, 0.3, 0.7]]), priors=priors)["found"]
    timed = cpu.program([Task("", []), Task("", [lambda: None])], True, False)
    timed.run()
    return weights_of(solver.net), found, len(timed.task_milliseconds())


def run(program, folder, **variables):
    environment = os.environ | {f"NUMBA_{name}": value for name, value in variables.items()}
    environment |= {"CAFFE_PY_CACHE": str(folder), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def kernels(folder, config="", **variables):
    (folder / ".numba_config.yaml").write_text(config)
    assert not run(PROGRAM, folder, **variables).stdout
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


def test_the_hosts_functions_compile_as_they_did_before(tmp_path):
    pairs = [each.split("\f") for each in run(HOST_PROGRAM, tmp_path).stdout.split("\v")[:-1]]
    assert len(pairs) == 5 and any(tmp_path.glob("cpu/*"))
    for pair in pairs:  # Numba's symbols hold serial numbers and addresses.
        before, after = (re.sub(r"(?m)_ZN[\w.$]+|\.const\.[\w.]+|^@.*", "symbol", text) for text in pair)
        assert before == after


def test_a_warm_run_does_not_import_numba(tmp_path):
    runs = [run(TRAINING_PROGRAM.format(damage=""), tmp_path) for _ in range(2)]
    assert [(done.stdout.strip(), "Numba" in done.stderr) for done in runs] == [("True", False), ("False", False)]


@pytest.mark.parametrize(
    "damage",
    [
        "import numba.core.codegen; del numba.core.codegen.JITCodeLibrary",
        "import numba; numba.config._env_reloader.update = numba.config._env_reloader.process_environ = None",
        "sys.modules['numba'] = None",
    ],
)
def test_the_plain_layers_run_if_numba_has_changed(damage, in_tmp):
    log = run(TRAINING_PROGRAM.format(damage=damage), in_tmp).stderr
    assert log.count("Numba cannot compile") == 1 and not any(in_tmp.glob("cpu/*"))
    with np.load("results.npz") as results:
        for found, expected in zip(results.values(), train_and_detect(), strict=True):
            assert_close(found, expected)


def test_only_one_module_uses_numbas_internals():
    """The others may import `numba.types`, which is documented."""
    users = set()
    for path in (path for folder in ("caffe*", "layers", "prototxt") for path in ROOT.glob(f"{folder}/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = {prefix + alias.name for alias in node.names} - {"numba.types"}
                users |= {path.name for name in names if name.split(".")[0] == "numba"}
    assert users == {"numba_internals.py"}
