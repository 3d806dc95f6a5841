"""The weights, solver states and reports that 0.2.0 wrote open whole, and today's reports keep their keys."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import caffe
from caffe_cli.comparing.saved import read_runs
from caffe_prototxt.solver_state import read_state
from tests.compatibility.release import EXAMPLES, FOLDER, stored_json
from tests.docs.running import run
from tests.solvers.support import weights_of
from tests.support import assert_close

EXPECTED = dict(np.load(FOLDER / "expected.npz"))
both_formats = pytest.mark.parametrize("suffix", ["", ".h5"], ids=["binary", "HDF5"])


@pytest.fixture(autouse=True)
def stored_files(in_tmp):
    shutil.copytree(FOLDER, in_tmp, dirs_exist_ok=True)


def todays_report(name):
    """Runs the command that wrote the stored report of this name."""
    Path(name).unlink()
    run("caffe-py " + next(each for each in EXAMPLES["reports"] if each.endswith(f"--json {name}")))
    return json.loads(Path(name).read_text("utf-8"))


def key_paths(value, path=""):
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, path)}
    if isinstance(value, dict):
        return {each for key, item in value.items() for each in {f"{path}/{key}"} | key_paths(item, f"{path}/{key}")}
    return set()


@both_formats
def test_weights_load(suffix):
    net = caffe.Net("net.prototxt", f"net_iter_4.caffemodel{suffix}", caffe.TEST)
    assert np.array_equal(weights_of(net), EXPECTED["weights"])


def test_a_caffemodel_loads_with_its_diffs():
    """Neither Caffe nor 0.2.0 reads the diffs of HDF5 weights."""
    net = caffe.Net("net.prototxt", "net_iter_4.caffemodel", caffe.TEST)
    assert np.array_equal(weights_of(net, "diff"), EXPECTED["diffs"])


@both_formats
def test_a_solver_state_has_caffes_fields(suffix):
    state = read_state(f"net_iter_4.solverstate{suffix}")
    assert (state.iteration, state.current_step, state.learned_net) == (4, 1, f"net_iter_4.caffemodel{suffix}")
    assert np.array_equal(np.concatenate([blob.data.ravel() for blob in state.history]), EXPECTED["history"])


@both_formats
def test_a_resumed_run_continues_as_it_did_in_that_version(suffix):
    """This needs the fields that we add to Caffe's: the data layer's position and the random state."""
    solver = caffe.get_solver("solver.prototxt")
    solver.restore(f"net_iter_4.solverstate{suffix}")
    solver.step(3)
    assert (solver.iter, solver.lr) == (7, pytest.approx(0.025))
    assert np.array_equal(solver.net.blobs["label"].data, EXPECTED["later_label"])
    assert_close(solver.net.blobs["noise"].data, EXPECTED["later_noise"])
    assert_close(weights_of(solver.net), EXPECTED["later_weights"], 1e-4)


@pytest.mark.parametrize("name", ["time.json", "sweep.json"])
def test_a_timing_is_read_with_every_sample(name):
    report = stored_json(name)
    for found, stored in zip(read_runs(name), report.get("runs", [report]), strict=True):
        assert [list(step.layers) for step in found.steps] == [step["layers"] for step in stored["steps"]]
        for part, stored_part in zip([found, *found.steps], [stored, *stored["steps"]], strict=True):
            summaries = {key: stored_part.get(f"{key}_ms") for key in ("forward", "backward", "total")}
            expected = {key: (each["median"], each["samples"]) for key, each in summaries.items() if each}
            assert {key: (each.median, list(each.samples)) for key, each in part.passes.items()} == expected


def test_comparing_stored_timings_gives_that_versions_figures():
    found, stored = todays_report("compare.json"), stored_json("compare.json")
    for part in ("totals", "rows"):
        for row, stored_row in zip(found[part], stored[part], strict=True):
            assert (row["pass"], row.get("layers")) == (stored_row["pass"], stored_row.get("layers"))
            for key in ("a_ms", "b_ms", "ratio", "adjusted"):
                assert row[key] == pytest.approx(stored_row[key])


def test_a_stored_timing_can_be_compared_with_a_new_one():
    run("caffe-py time net.prototxt --iterations 5 --json new.json")
    rows = json.loads(run("caffe-py compare time.json new.json --json -"))["rows"]
    matched = {name for row in rows if row["a_ms"] and row["b_ms"] for name in row["layers"]}
    assert {"data", "conv", "dropped", "scores", "noisy", "loss"} <= matched


@pytest.mark.parametrize("name", [command.split()[-1] for command in EXAMPLES["reports"]])
def test_a_report_keeps_every_key(name):
    missing = key_paths(stored_json(name)) - key_paths(todays_report(name))
    depends_on_the_machine = ("/notes/", "/ceilings/", "_cache_bytes")
    assert [path for path in missing if not any(part in path for part in depends_on_the_machine)] == []


def test_inspect_and_run_give_that_versions_values():
    assert todays_report("inspect.json")["totals"].items() >= stored_json("inspect.json")["totals"].items()
    for found, stored in zip(todays_report("run.json")["classes"], stored_json("run.json")["classes"], strict=True):
        assert (found["class"], found["score"]) == (stored["class"], pytest.approx(stored["score"], rel=1e-4))
