"""`time --against`. The clock is made up wherever the result depends on it."""

import itertools
import math
import time
import weakref

import numpy as np
import pytest

import caffe
from caffe_cli.timing import turns
from caffe_cli.timing.samples import paired_change
from caffe_core import get_threads
from tests.support import conv, dense, inputs, layer

FEW = ["--iterations", 4]


@pytest.fixture
def nets(in_tmp):
    lines = [inputs(x=(2, 3, 6, 6)), conv("x", "c", 4), layer("ReLU", "c", "c", name="relu")]
    (in_tmp / "a.prototxt").write_text("\n".join(lines))
    (in_tmp / "b b.prototxt").write_text("\n".join([*lines, dense("c", "scores", 3)]))
    return in_tmp


@pytest.fixture
def on_clock(nets, monkeypatch, report):
    """Compares batch 2 with batch 3, which takes `more` times as long, on a machine that drifts by a factor of 3.

    Each plan is off by 2% for life, and one pass in ten is interrupted.
    """

    def compare(more, seconds, seed, status=0):
        rng, now, offsets = np.random.default_rng(seed), [0.0], weakref.WeakKeyDictionary()

        def run(plan, part):
            work = more if plan.steps[0].step.tops[0].shape[0] == 3 else 1
            noise = offsets.setdefault(plan, rng.normal(0, 0.02)) + rng.normal(0, 0.02) + (rng.random() < 0.1)
            now[0] += seconds * work * (2 + math.sin(now[0])) * math.exp(noise)

        monkeypatch.setattr(time, "perf_counter", lambda: now[0])
        monkeypatch.setattr(caffe.plan.Plan, "run", run)
        monkeypatch.setattr(caffe.plan.Plan, "run_timed", lambda plan, part: run(plan, part) or {})
        arguments = "a.prototxt", "--forward-only", "--against", "--batch-size 3", "--fail-above", 5
        return report("time", *arguments, status=status)

    return compare


@pytest.mark.parametrize("seconds", [0.005, 0.04])
@pytest.mark.parametrize("seed", range(2))
def test_drift_cancels_so_that_the_gate_tells_12_percent_from_none(on_clock, seconds, seed):
    same, slower = on_clock(1, seconds, seed), on_clock(1.12, seconds, seed, status=1)
    assert same["passed"] and not same["changed"] and same["turns"]["builds"] >= 4
    (total,) = slower["totals"]
    assert total["verdict"] == "slower" and total["low"] < 1.12 < total["high"] and not slower["inconclusive"]
    assert total["b_ms"] / total["a_ms"] == pytest.approx(total["ratio"]) == pytest.approx(1.12, abs=0.04)


def test_the_error_of_a_change_includes_the_differences_between_builds():
    rng = np.random.default_rng(0)

    def samples():
        return np.exp(np.repeat(rng.normal(0, 0.03, 8), 50) + rng.normal(0, 0.01, 400))

    changes = [paired_change(samples(), 1.1 * samples(), 8) for _ in range(200)]
    assert 0.85 <= np.mean([abs(log - math.log(1.1)) <= 1.96 * error for log, error in changes]) < 1


def test_the_nets_alternate_in_going_first_and_each_has_its_own_threads(nets, report, monkeypatch):
    seen, take_turn, before = [], turns._Side.take_turn, get_threads()

    def noted(*arguments, **options):
        take_turn(*arguments, **options)
        seen.append(get_threads())

    monkeypatch.setattr(turns._Side, "take_turn", noted)
    found = report("time", "a.prototxt", "--against", f"--threads {before + 1}", *FEW)
    assert seen == [before, before + 1, before + 1, before] * 2 and get_threads() == before
    assert [found[side]["device"]["threads"] for side in "ab"] == [before, before + 1]


def test_the_second_run_starts_from_the_firsts_options(nets, report, on):
    first = "a.prototxt", "--batch-size", 5, "--forward-only", *on, *FEW
    found = report("time", *first, "--against", "'b b.prototxt' -precision fp64")
    assert (found["b"]["batch_size"], found["b"]["phase"], found["b"]["precision"]) == (5, "TEST", "fp64")
    assert found["a"]["precision"] == "fp32" and found["a"]["device"] == found["b"]["device"]
    rows = {tuple(row["layers"]): row for row in found["rows"]}
    assert rows["scores",]["verdict"] == "added" and rows["c", "relu"]["ratio"] > 0
    assert found["turns"]["rounds"] == 4


@pytest.mark.gpu
def test_the_second_run_may_be_on_another_device(nets, report):
    found = report("time", "a.prototxt", "--against", "--gpu 0", *FEW)
    assert [found[side]["device"]["kind"] for side in "ab"] == ["cpu", "gpu"]


def test_each_point_of_a_sweep_meets_its_own_second_run(nets, report):
    found = report("time", "a.prototxt", "--batch-size", "1,3", "--against", "--no-fuse", *FEW)
    assert [(run["a"]["batch_size"], run["b"]["batch_size"]) for run in found["runs"]] == [(1, 1), (3, 3)]


def test_the_formats_are_those_of_compare(nets, cli, report, on):
    cli("time", "a.prototxt", "--json", "a.json", *on, *FEW)
    files = itertools.chain(*((f"--{kind}", f"out.{kind}") for kind in ("csv", "markdown", "html")))
    found = report("time", "a.prototxt", "--against", "", "--sort", "ratio", *files, *on, *FEW)
    saved = report("compare", "a.json", "a.json")
    assert found.keys() == saved.keys() and found["rows"][0].keys() == saved["rows"][0].keys()
    assert [total["pass"] for total in found["totals"]] == ["forward", "backward", "total"]
    assert all("erdict" in (nets / f"out.{kind}").read_text("utf-8") for kind in ("csv", "markdown", "html"))


def test_the_gate_does_not_pass_on_one_round(nets, report):
    found = report("time", "a.prototxt", "--against", "", "--iterations", 1, "--fail-above", 1e6, status=1)
    assert found["unjudged"] == ["few_samples"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--against", "'open"], "No closing quotation"),
        (["--against", "--treads 2"], "'--against': No such option"),
        (["--against", "--json x"], "--json applies to both runs"),
        (["--against", "--iterations 3"], "--iterations applies to both runs"),
        (["--against", "missing.prototxt"], "missing.prototxt"),
        (["--against", "--precision bf16"], "bf16 needs a GPU"),
        (["--against", "--weights w.h5", "--json", "w.h5"], "would replace an input"),
        (["--against", "", "--trace", "x"], "--trace does not go with --against"),
        (["--against", "", "--streams", 2], "--streams does not go with"),
        (["--fail-above", 5], "--fail-above needs --against"),
        (["--sort", "ratio"], "--sort ratio needs --against"),
    ],
)
def test_bad_arguments_are_refused(nets, cli, arguments, complaint):
    assert complaint in cli("time", "a.prototxt", *arguments, status=2).stderr
