"""The examples in 0.2.0's README, docs and help still run. Those that today's docs repeat are left to tests/docs."""

import importlib.util
import re
from pathlib import Path

import pytest

from caffe.solvers.log import LOG
from caffe_prototxt.nets import parse_net
from tests.compatibility.release import EXAMPLES
from tests.docs.pages import all_blocks, all_commands, text
from tests.docs.running import ci_lines, gpu_marks, in_shell, run, under_mpi

TODAY = {*all_commands(), *all_blocks("python"), *all_blocks("prototxt"), *re.findall(r"`(.*?)`", text("README.md"))}


def example(kind, containing):
    return next(each for each in EXAMPLES[kind] if containing in each)


def is_repeated(command):
    """A command that checks a layer is the same example only if the layer's code is the same too."""
    parts = [command]
    if "UnitLength" in command:
        parts += [example("python", "class UnitLength")]
    if "offset.prototxt" in command:
        parts += [example("python", "class Offset"), example("prototxt", '"Offset"')]
    return TODAY.issuperset(parts)


COMMANDS = [each for each in EXAMPLES["commands"] if not is_repeated(each) and each not in ci_lines()]
PROGRAMS = [each for each in EXAMPLES["python"] if each not in TODAY]


@pytest.mark.parametrize("command", [pytest.param(each, marks=gpu_marks(each)) for each in COMMANDS])
def test_a_command_still_works(project, command, caplog, monkeypatch):
    caplog.set_level("INFO", LOG.name)
    if "UnitLength" in command:
        exec(example("python", "class UnitLength"), {})
    if "offset.prototxt" in command:
        Path("my_layers/offset.py").write_text(example("python", "class Offset"))
        Path("offset.prototxt").write_text(example("prototxt", '"Offset"'))
    if "compute-image-mean" in command:
        run(example("commands", "convert-imageset"))
    if command.startswith("mpirun"):
        if gpu_marks(command):
            pytest.skip("needs a GPU for each rank")
        assert "Optimization Done" in under_mpi(command, monkeypatch)
    else:
        assert run(command) if command.startswith("caffe-py") else in_shell(command)


@pytest.mark.parametrize("code", [pytest.param(each, marks=gpu_marks(each)) for each in PROGRAMS])
def test_a_program_still_runs(project, code, capsys):
    exec(code, {})
    assert bool(capsys.readouterr().out) == ("print(" in code)


def test_the_prototxts_still_parse():
    nets = EXAMPLES["prototxt"]
    assert [len(parse_net(code).layer) for code in nets] == [code.count("layer {") for code in nets]


@pytest.mark.parametrize("command", EXAMPLES["benchmarks"], ids=str)
def test_a_benchmark_still_has_its_options(command):
    """The benchmarks need PyTorch and other peers, so this only looks at their source."""
    module = importlib.util.find_spec(command.split()[2])
    script = Path(module.origin).with_name("__main__.py") if module.submodule_search_locations else Path(module.origin)
    options = re.findall(r'add_argument\(\s*"(--[\w-]+)"', script.read_text("utf-8"))
    assert options and set(re.findall(r"--[\w-]+", command)) <= set(options)
