"""A timing in the terminal, as CSV, as Markdown and as a trace; and sweeps."""

import csv
import html
import io
import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len
from rich.console import Console

import caffe
from caffe_cli.reports.text import as_markdown, for_terminal
from caffe_cli.reports.time_view import time_view
from caffe_cli.reports.view import Column, Line, Selection, Table, Title
from caffe_cli.reports.wording import scaled
from caffe_cli.terminal import printable
from caffe_core import get_threads
from tests.cli.odd_names import NAMES, odd_net
from tests.support import ROOT, inputs, layer

LENET = [ROOT / "examples" / "lenet.prototxt", "--iterations", 2]

pytestmark = pytest.mark.usefixtures("with_ceilings")


def lines_of(blocks, width):
    return [line.plain for line in for_terminal(blocks, Console(width=width))]


@pytest.mark.parametrize("width", [80, 100, 120, 200])
@pytest.mark.parametrize("net", [["lenet"], ["squeezenet", "--forward-only"]])
def test_the_table_fits_and_loses_nothing(net, width, report):
    document = report("time", ROOT / "examples" / f"{net[0]}.prototxt", *net[1:], "--iterations", 1)
    lines = lines_of(time_view(document, Selection()), width)
    assert all(len(line) <= width and line == line.rstrip() for line in lines)
    heading = next(line for line in lines if line.endswith("Ceiling"))
    assert {"Fwd", "Share", "MACs", "FLOP/s", "Bytes/s", "Bound"} <= set(heading.split())
    rows = [line for line in lines if re.search(r"(compute|memory|launch) +\d+%$", line)]
    working = [step for step in document["steps"] if step["bound"]]
    assert {len(row) for row in rows} == {len(heading)}
    for row, step in zip(rows, working, strict=True):
        shape = "x".join(map(str, step["shape"])) or "scalar"
        assert f" {step['share']:.1%} " in row
        assert shape in row or (width == 80 and shape in lines[lines.index(row) - 1])
        assert " + ".join(step["layers"]) in "\n".join(lines)


@given(st.lists(st.text("ab/_層", min_size=1, max_size=100), min_size=3, max_size=3), st.integers(20, 130))
def test_labels_of_any_length_keep_their_letters_and_their_figures(labels, width):
    columns = [Column("L", lambda _, label=label: label, is_label=True) for label in labels]
    lines = lines_of([Table("", [*columns, Column("N", lambda _: 12345)], [{}])], width)
    assert max(map(cell_len, lines)) <= width and lines[-1].endswith(" 12345")
    assert "".join(labels) == re.sub(r"[^ab/_層]", "", "".join(lines))


def test_rows_are_sorted_and_cut_only_for_reading(cli, in_tmp):
    shown = cli("time", *LENET, "--sort", "macs", "--top", 3, "--json", "all.json").stdout
    assert re.findall(r"^(conv\d|hidden|pool\d|scores)", shown, re.MULTILINE) == ["conv2", "hidden", "conv1"]
    steps = json.loads((in_tmp / "all.json").read_text())["steps"]
    assert f"Not shown: {len(steps) - 3} rows" in shown and len(steps) > 8


def test_a_row_above_the_ceiling_is_explained(cli, with_ceilings):
    with_ceilings["flops_per_second"]["fp32"] = 1e3
    assert "Over 100% of compute means that the kernel needs fewer multiplications" in cli("time", *LENET).stdout
    with_ceilings["flops_per_second"]["fp32"] = 1e18
    assert "Over 100% of compute" not in cli("time", *LENET).stdout


def test_a_gpus_gap_and_copies_are_explained(report):
    document = report("time", *LENET, "--forward-only")
    copy = {key: value for key, value in document["steps"][0].items() if key != "share"} | {"kernel": "to GPU"}
    document |= {"device": {"kind": "gpu", "name": "A GPU"}, "rows_ms": 1.2 * document["total_ms"]["median"]}
    document |= {"transfers": [copy], "inputs_to_gpu_ms": {"median": 2}, "outputs_to_host_ms": {"median": 3}}
    document["ceilings"]["timer_ms"] = 1
    shown = "\n".join(lines_of(time_view(document, Selection()), 200))
    timers = sum(step["launches"] > 0 for step in document["steps"])
    assert f"(+20.0%): their {timers} timers take about {timers} ms" in shown
    assert "Not included: 2 ms to copy the inputs to the GPU, 3 ms" in shown
    assert re.search(r"\(data\) +to GPU +64x1x28x28 +[\d.]+ +- ", shown)


def test_all_forms_tell_of_one_run(cli, in_tmp):
    forms = ["json", "csv", "markdown", "html", "trace"]
    cli("time", *LENET, *(word for form in forms for word in (f"--{form}", form)))
    text = {form: (in_tmp / form).read_text("utf-8") for form in forms}
    document = json.loads(text["json"])
    medians = [step["forward_ms"]["median"] for step in document["steps"]]
    assert [float(line["forward_ms"]) for line in csv.DictReader(io.StringIO(text["csv"]))] == medians
    assert all(f"{document['total_ms']['median']:.3f} ms" in text[form] for form in ("markdown", "html"))

    events = json.loads(text["trace"])["traceEvents"]
    (track,) = (event["tid"] for event in events if event["args"].get("name") == "Steps")
    slices = [event for event in events if event["ph"] == "X" and event["tid"] == track]
    layers = [" + ".join(step["layers"]) for step in document["steps"] if step["layers"]]
    assert [each["name"] for each in slices if each["args"]["layers"]] == layers + layers[::-1]
    assert all(0 < b["ts"] - a["ts"] - a["dur"] < 0.01 for a, b in itertools.pairwise(slices))
    assert slices[-1]["ts"] + slices[-1]["dur"] == pytest.approx(document["rows_ms"] * 1e3, abs=0.1)


@pytest.mark.parametrize("form", ["csv", "markdown", "html", "trace"])
def test_no_form_lets_a_name_steer_a_terminal(form, cli, model):
    shown = cli("time", model(*odd_net()), "--iterations", 1, f"--{form}", "-").stdout
    assert "block/1x1" in shown and all(line.isprintable() for line in shown.split("\n"))


@pytest.mark.parametrize("more", [[], [layer("Silence", "x", "")], [layer("Flatten", "x", "y")]])
def test_a_net_with_nothing_to_do_has_every_report(more, cli, model):
    forms = [word for form in ("csv", "markdown", "html") for word in (f"--{form}", form)]
    cli("time", model(inputs(x=(1, 2)), *more), "--iterations", 3, "--json", "a.json", "--trace", "trace", *forms)
    assert "No difference stands out" in cli("compare", "a.json", "a.json", *forms).stdout


def test_a_spreadsheet_finds_no_formula(cli, model):
    lines = csv.DictReader(io.StringIO(cli("time", model(*odd_net()), "--iterations", 1, "--csv", "-").stdout))
    cells = [line["layers"] for line in lines if line["types"]]
    assert [cell.removeprefix("'") for cell in cells] == list(map(printable, NAMES))
    assert [cell for cell in cells if cell.startswith("'")] == ["'=1+1", "'@SUM(A1)", "' -2+3"]


@given(st.sampled_from(NAMES) | st.text("a_*|\\`<>[]()!&;~#", min_size=1))
def test_markdown_shows_names_as_they_are(name):
    table = Table("", [Column("Name", lambda _: name, is_label=True), Column("N", lambda _: 1)], [{}])
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(as_markdown([Title(name), table, Line(name)]))
    shown = re.findall(r"<(?:h3|td|p)\b[^>]*>([^<]*)</(?:h3|td|p)>", rendered)
    assert list(map(html.unescape, shown)) == [(text := printable(name).strip()), text, "1", text]


@given(st.floats(1, 1e17))
def test_scaled_figures_are_short_and_near(value):
    number, prefix = re.fullmatch(r"([\d.]{1,4})([kMGTP]?)", scaled(value)).groups()
    assert float(number) * 1000 ** " kMGTP".index(prefix or " ") == pytest.approx(value, rel=0.005)


def test_lists_give_a_run_for_each_combination_and_one_table(cli, in_tmp, request):
    request.addfinalizer(lambda before=get_threads(): caffe.set_threads(before))  # noqa: B008
    lists = "--batch-size", "1, 3", "--precision", "fp32,FP64", "--threads", "2,1"
    shown = cli("time", *LENET, *lists, "--json", "all.json", "--csv", "all.csv").stdout
    runs = json.loads((in_tmp / "all.json").read_text())["runs"]
    expected = list(itertools.product([1, 3], ["fp32", "fp64"], [2, 1]))
    assert [(run["blobs"]["conv1"][0], run["precision"], run["device"]["threads"]) for run in runs] == expected
    assert re.findall(r"^ +(\d) +(fp\d\d) +(\d) ", shown, re.MULTILINE) == [tuple(map(str, each)) for each in expected]
    assert len((in_tmp / "all.csv").read_text().splitlines()) == 1 + sum(len(run["steps"]) for run in runs)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--precision", "fp32,tf32"], "tf32 needs a GPU"),
        (["--batch-size", "1,,8"], "not a valid integer"),
        (["--batch-size", "1,0"], "0 is not in the range"),
        (["--max-seconds", 1], "--iterations or --max-seconds"),
        (["--csv", "-", "--json", "-"], "--json and --csv would both write to -"),
        (["--csv", "out", "--html", "./out"], "would both write to ./out"),
        (["--html", "other.prototxt"], "--html takes the name of the report"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(options, complaint, cli, in_tmp, monkeypatch):
    monkeypatch.delattr("caffe_cli.timing.measuring.measure")
    assert complaint in cli("time", *LENET, *options, status=2).stderr


def test_the_docs_name_every_key_of_the_reports(cli, report, in_tmp):
    cli("time", *LENET, "--json", "a.json")
    timing, comparison = json.loads((in_tmp / "a.json").read_text()), report("compare", "a.json", "a.json")
    parts = [timing, *(timing[key] for key in ("total_ms", "setup_ms", "memory", "ceilings", "device"))]
    parts += [timing["steps"][0], timing["types"][0], comparison, comparison["a"], comparison["rows"][0]]
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "measuring.md").read_text("utf-8")))
    assert {key for part in parts for key in part} - documented == set()
