"""The docs' tables, code and links are those of the product."""

import re

import pytest

from caffe_prototxt.nets import parse_net
from tests.docs.pages import PAGES, blocks, text
from tests.docs.running import gpu_marks
from tests.support import ROOT
from tools.write_layer_table import table


def examples(language):
    return [
        pytest.param(code, id=f"{page} {number}", marks=gpu_marks(code))
        for page in PAGES
        for number, code in enumerate(blocks(page, language), 1)
    ]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_layer_table_is_up_to_date():
    assert table() in text("layers.md"), "run python tools/write_layer_table.py"


@pytest.mark.parametrize("code", examples("python"))
def test_python_runs_and_prints_if_it_says_so(project, code, capsys):
    exec(code, {})
    assert bool(capsys.readouterr().out) == ("print(" in code)


def test_the_guide_to_kernels_quotes_the_source():
    def words(code):
        return " ".join(code.split())

    files = [
        path for folder in ("caffe_core", "caffe_kernels", "layers") for path in (ROOT / folder).rglob("*.[pc][yu]")
    ]
    source = words(" ".join(path.read_text("utf-8") for path in files))
    excerpts = blocks("adding-a-kernel.md", "py") + blocks("adding-a-kernel.md", "cuda")
    assert excerpts and [code for code in excerpts if words(code) not in source] == []


def test_the_first_python_example_gives_lenets_shapes(project, capsys):
    exec(blocks("python.md", "python")[0], {})
    assert capsys.readouterr().out.endswith("(64, 10) (20, 1, 5, 5)\n")


def test_the_readmes_line_of_python_loads_a_net(project):
    (line,), names = re.findall(r"`(import caffe; .*)`", text("README.md")), {}
    exec(line, names)
    assert names["net"].outputs == ["scores"]


@pytest.mark.parametrize("code", examples("prototxt"))
def test_a_prototxt_parses(code):
    assert len(parse_net(code).layer) == code.count("layer {")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text(page)):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{target}#{anchor}"
