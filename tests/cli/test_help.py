import subprocess

import pytest

from caffe_cli.main import main
from tests.docs.pages import help_examples
from tests.solvers.support import start

ASK_EVERYTHING = """
import sys
from caffe_cli.main import main

for words in (["--version"], ["--help"], *([name, "--help"] for name in main.commands)):
    assert main(words, standalone_mode=False) == 0
print(*sys.modules, file=sys.stderr)
"""
HEAVY = {"caffe", "caffe_core", "cupy", "h5py", "llvmlite", "numba", "numpy", "PIL", "rich", "google.protobuf"}


def test_help_and_version_load_nothing_heavy():
    process = start(program=["-c", ASK_EVERYTHING], stdout=subprocess.PIPE)
    answers, modules = process.communicate()
    assert process.returncode == 0 and answers.startswith("caffe-py 0."), modules
    assert HEAVY & set(modules.split()) == set()


@pytest.mark.parametrize("command", main.commands)
def test_a_commands_help_shows_an_example_of_it(cli, command):
    """`tests/docs` runs them."""
    examples, shown = help_examples(command), cli(command, "--help").stdout
    assert any(example.split()[1] == command for example in examples)
    assert all(example in shown for example in examples)


@pytest.mark.parametrize("gpus", ["zero", "0,", "-1"])
def test_a_list_of_gpus_must_be_numbers(cli, gpus):
    assert "expected a GPU's number" in cli("device-query", "--gpu", gpus, status=2).stderr
