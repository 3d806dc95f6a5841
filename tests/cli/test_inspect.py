import sys

import pytest
from rich.console import Console

from caffe_core import SyncedMemory
from tests.support import ROOT, conv, dense, inputs, layer

PYTHON = "python_param { module: 'marks_its_import' layer: 'Any' }"


@pytest.mark.parametrize(("name", "macs", "learnable"), [("resnet50", 3.86e9, 25.56e6), ("vgg_a", 7.61e9, 132.86e6)])
def test_the_totals_are_the_published_ones_and_nothing_is_allocated(name, macs, learnable, report, monkeypatch):
    monkeypatch.setattr(SyncedMemory, "_storage", None)
    totals = report("inspect", ROOT / "examples" / f"{name}.prototxt", "--batch-size", 1)["totals"]
    assert totals["macs"] == pytest.approx(macs, rel=2e-3)
    assert totals["learnable_params"] == pytest.approx(learnable, rel=2e-3)


def test_each_layer_has_its_figures_and_what_is_shared_counts_once(report, model, cli):
    shared = "param { name: 'w' } param { name: 'b' }"
    net = model(
        inputs(x=(2, 3, 8, 8)),
        conv("x", "a", 4, outer=shared),
        conv("x", "b", 4, outer=shared),
        layer("ReLU", "b", "b", name="r"),
    )
    document = report("inspect", net)
    figures = {each["name"]: [each[key] for key in ("params", "macs", "output_bytes")] for each in document["layers"]}
    assert figures == {
        "input": [0, 0, 2 * 3 * 64 * 4],
        "x_input_0_split": [0, 0, 0],
        "a": [4 * 27 + 4, 2 * 4 * 64 * 27, 2 * 4 * 64 * 4],
        "b": [0, 2 * 4 * 64 * 27, 2 * 4 * 64 * 4],
        "r": [0, 0, 0],
    }
    assert document["blobs"] == report("time", net, "--iterations", 1)["blobs"]
    assert report("inspect", net, "--layer", "a", "--precision", "fp64")["totals"]["param_bytes"] == 112 * 8
    rows = [line.split() for line in cli("inspect", net).stdout.splitlines()]
    assert ["a", "Convolution", "2x4x8x8", "112", "13,824", "2.4", "KiB"] in rows


def test_names_stay_text(cli, model):
    shown = cli("inspect", model(inputs(x=(1,)), layer("ReLU", "x", "y", name="[/red]\\033[2J"))).stdout
    assert "[/red]\\x1b[2J" in shown and "\x1b" not in shown


def test_a_python_layers_module_is_not_imported(report, model, in_tmp, monkeypatch, cli):
    (in_tmp / "marks_its_import.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(in_tmp)
    net = model(
        layer("Python", "", "x", PYTHON), dense("x", "y", 3), layer("Python", "y", "z", PYTHON), dense("z", "w", 2)
    )
    assert [each["shapes"] for each in report("inspect", net)["layers"]] == [None] * 4
    shapes = [each["shapes"] for each in report("inspect", net, "--shape", "x=2x5")["layers"]]
    assert shapes == [[[2, 5]], [[2, 3]], None, None]
    assert "Not counted: 2" in cli("inspect", net, "--shape", "x=2x5").stdout
    assert not (in_tmp / "imported").exists() and "marks_its_import" not in sys.modules


def test_files_are_opened_only_for_shapes_and_never_written(report, model, in_tmp):
    (in_tmp / "list.txt").write_text("this is no list")
    (in_tmp / "out.h5").write_text("earlier results")
    images = "image_data_param { source: 'list.txt' batch_size: 2 new_height: 5 new_width: 6 }"
    output = layer("HDF5Output", "x label", "", "hdf5_output_param { file_name: 'out.h5' }")
    document = report("inspect", model(layer("ImageData", "", "x label", images), output))
    assert document["blobs"] == {"x": [2, 3, 5, 6], "label": [2]} and document["layers"][0]["type"] == "ImageData"
    assert (in_tmp / "out.h5").read_text() == "earlier results"


def test_a_database_gives_its_shapes(report, model):
    source = f"data_param {{ source: '{(ROOT / 'examples/data/lmdb').as_posix()}' backend: LMDB batch_size: 4 }}"
    assert report("inspect", model(layer("Data", "", "x", source)))["blobs"] == {"x": [4, 3, 8, 8]}


def test_the_phase_is_the_one_that_the_net_is_written_for(report, model):
    for phase in ("TRAIN", "TEST"):
        net = model(layer("Input", "", "x", f"include {{ phase: {phase} }} input_param {{ shape {{ dim: 1 }} }}"))
        assert report("inspect", net)["phase"] == phase


@pytest.mark.parametrize("width", [60, 80, 120])
def test_no_name_shape_or_figure_is_cut(cli, model, monkeypatch, width):
    for module in ("output", "inspection_table"):
        monkeypatch.setattr(f"caffe_cli.reports.{module}.console", lambda: Console(width=width))
    name = "inception_4e/double_3x3_reduce/a_name_that_goes_on_and_on"
    net = model(inputs(x=(64, 512, 224, 224), other=(128, 1024, 112, 112)), conv("x", name, 512))
    shown = cli("inspect", net).stdout
    words = {word.rstrip(",") for word in shown.split()}
    assert {name, "64x512x224x224", "128x1024x112x112", f"{64 * 512 * 224**2 * 512 * 9:,}"} <= words
    assert max(map(len, shown.splitlines())) <= width
