"""The docs' tables, code and links are those of the product."""

import re

import pytest
from click.testing import CliRunner

from caffe_cli.main import main
from caffe_layers import LAYER_TYPES
from tests.support import ROOT
from tools.write_layer_table import table

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def python_block(name):
    return re.search(r"```python\n(.*?)```", page(name), re.DOTALL)[1]


def test_the_layer_table_is_up_to_date():
    assert table() in page("layers.md"), "run python tools/write_layer_table.py"


def test_the_layer_that_the_docs_add_passes_test_layer(device, monkeypatch):
    monkeypatch.setitem(LAYER_TYPES, "UnitLength", None)  # This takes it out again afterwards.
    exec(python_block("adding-a-layer.md"), {})
    (command,) = re.findall(r"^caffe-py (.*)", page("adding-a-layer.md"), re.MULTILINE)
    result = CliRunner().invoke(main, command + " --gpu 0" * device.is_gpu)
    assert result.exit_code == 0 and "1 passed" in result.stdout, result.output


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(python_block("python.md"), {})
    assert capsys.readouterr().out.endswith("(64, 10) (20, 1, 5, 5)\n")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\(([^)#]+)", path.read_text("utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []
