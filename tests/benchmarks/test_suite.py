"""The benchmark's cases are whole and still run. Nothing here looks at a time."""

import json

import pytest

from benchmarks.suite import layer_cases
from benchmarks.suite.__main__ import main
from caffe import TRAIN, Net
from caffe_cli.nets.lone_layer import describe_layer, lone_net
from caffe_layers import LAYER_TYPES


def test_every_layer_type_is_listed_or_excused(capsys):
    assert main(["--list", "layer", "data"]) == 0
    listed = {line.split()[1].rstrip(",") for line in capsys.readouterr().out.splitlines()}
    assert listed == LAYER_TYPES.keys() - layer_cases.NOT_TIMED.keys()


def test_a_type_without_a_case_stops_the_run(monkeypatch):
    monkeypatch.delitem(layer_cases.LAYER_CASES, "Tile")
    with pytest.raises(SystemExit, match=r"no case.*Tile"):
        main(["--list"])


@pytest.mark.parametrize("name", layer_cases.LAYER_CASES)
def test_both_sizes_fit_the_layer(name):
    case = layer_cases.LAYER_CASES[name]
    for shapes in (case.small, case.large):
        spec = describe_layer(name.split()[0], case.param, len(shapes), case.tops)
        assert len(Net(lone_net(spec, shapes), TRAIN).outputs) == case.tops


def test_a_failing_case_is_reported_and_the_others_run(monkeypatch, tmp_path):
    monkeypatch.setitem(layer_cases.LAYER_CASES, "Tile", layer_cases.maps("tiles: 0"))
    names = ["layer ReLU, small", "layer Tile, small", "data MemoryData", "first result of lenet"]
    assert main([*names, "--no-torch", "--seconds", "0", "--json", str(tmp_path / "out.json")]) == 1
    failed, *others = json.loads((tmp_path / "out.json").read_text())
    assert "tiles must be given" in failed["error"]
    wanted = {"layer ReLU, small, forward", "layer ReLU, small, backward", *names[2:]}
    assert {row["name"] for row in others if not row["error"]} == wanted
