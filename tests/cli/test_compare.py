import csv
import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_cli.comparing.matching import match_steps
from caffe_cli.comparing.saved import SavedStep
from tests.cli.timings import ROW_MS, saved, timing
from tests.support import ROOT

FIRST_VERSION = Path(__file__).parent / "lenet_0.1.0.json"
LENET = ROOT / "examples" / "lenet.prototxt"
PACES = [1 / 1.3, 0.9, 1.0, 1.15, 1.3]


@pytest.fixture
def compared(report, tmp_path):
    return lambda a, b, *options, **expected: report("compare", *saved(tmp_path, a=a, b=b), *options, **expected)


def changes(document):
    return {"+".join(row["layers"]): row["verdict"] for row in document["rows"] if row["verdict"] != "noise"}


def slowed(name, factor=1.2):
    return ROW_MS | {name: ROW_MS[name] * factor}


def without_row_samples(document):
    for step in document["steps"]:
        del step["forward_ms"]["samples"]
    return document


@pytest.mark.parametrize("noise", [1, 3])
@pytest.mark.parametrize("form", [dict, without_row_samples])
def test_twenty_comparisons_of_a_net_with_itself_call_at_most_two_a_change(noise, form, compared):
    runs = [(timing(seed=n, noise=noise), timing(seed=100 + n, noise=noise, pace=PACES[n % 5])) for n in range(20)]
    assert sum(compared(form(a), form(b))["changed"] for a, b in runs) <= 2


def test_a_slowdown_of_a_fifth_in_one_layer_is_named_whatever_the_drift(compared):
    found = [
        changes(compared(timing(seed=n), timing(slowed(f"layer{n}"), seed=100 + n, pace=PACES[n % 5])))
        == {f"layer{n}": "slower"}
        for n in range(20)
    ]
    assert sum(found) >= 18


def test_an_interval_holds_the_true_ratio(compared):
    rows = compared(timing(), timing(slowed("layer20", 0.5), seed=1, pace=1.25))["rows"]
    assert all(row["low"] < (0.5 if row["layers"] == ["layer20"] else 1) < row["high"] for row in rows)
    assert all(row["ratio"] == row["b_ms"] / row["a_ms"] for row in rows)


def test_the_gate_fails_on_a_slowdown_that_is_both_sure_and_large(cli, tmp_path):
    a, b = saved(tmp_path, a=timing(), b=timing(slowed("layer9", 1.3), seed=1))
    assert "FAILED, slower by more than 10%: layer9 (+" in cli("compare", a, b, "--fail-above", "10%", status=1).stdout
    assert "Slower: layer9 (+" in cli("compare", a, b, "--fail-above", 50).stdout
    assert "Faster: layer9 (-" in cli("compare", b, a, "--fail-above", 10).stdout
    assert "No difference stands out" in cli("compare", a, a, "--fail-above", 0).stdout


def test_a_row_that_stays_as_it_was_while_the_rest_get_faster_fails_no_gate(compared):
    faster = timing(slowed("layer9", 1.25), noise=0, pace=0.8 * 0.999)
    assert compared(timing(noise=0), faster, "--fail-above", 5)["passed"]


def test_what_all_rows_share_is_a_change_only_beyond_the_drift(compared):
    def verdict(pace, *options, **more):
        document = compared(timing(noise=0.1, **more), timing(seed=1, noise=0.1, pace=pace, **more), *options)
        (total,) = document["totals"]
        assert total["low"] < pace < total["high"]
        return total["verdict"]

    assert [verdict(pace) for pace in (0.5, 0.8, 1.3, 1.6)] == ["faster", "noise", "noise", "slower"]
    assert verdict(1.2, "--drift", 2) == "slower"
    gpu = {"kind": "gpu", "name": "A GPU"}
    assert verdict(1.25, device=gpu) == "slower" and verdict(1.25, device=gpu, notes={"throttled": ""}) == "noise"


def test_new_kernels_for_most_rows_are_not_taken_for_drift(compared):
    better = dict.fromkeys(list(ROW_MS)[6:], "winograd")
    b = timing({name: ms * (0.78 if name in better else 1) for name, ms in ROW_MS.items()}, seed=1, kernels=better)
    assert changes(compared(timing(), b)) == dict.fromkeys(better, "faster")


def test_one_layer_alone_cannot_tell_drift_from_change(compared):
    verdicts = [changes(compared(timing({"x": 1}), timing({"x": ms}, seed=1))) for ms in (1.25, 2)]
    assert verdicts == [{}, {"x": "slower"}]


def test_a_crowded_machine_and_few_samples_widen_the_intervals(compared):
    for doubt in ({"waiting_share": 0.5}, {"count": 1}):
        assert not compared(timing(), timing(slowed("layer9", 1.4), seed=1, **doubt))["changed"]


def test_rows_that_change_with_the_machines_own_pace_are_not_blamed(compared):
    a, far_cores = timing(reference_ms={"median": 0.1}), slowed("layer9", 2.5)
    document = compared(a, timing(far_cores, seed=1, reference_ms={"median": 0.25}))
    assert not document["changed"] and "2.50 times as long" in document["notes"]["pace_differs"]
    assert changes(compared(a, timing(far_cores, seed=1, reference_ms={"median": 0.11}))) == {"layer9": "slower"}


@pytest.mark.parametrize(
    ("kernel", "ms", "verdict"), [("copy", 0.006, []), ("plain", 0.1, []), ("plain", 2, ["slower"])]
)
def test_microseconds_between_runs_are_no_change(kernel, ms, verdict, compared):
    a, b = (timing(ROW_MS | {"x": ms * factor}, noise=0, kernels={"x": kernel}) for factor in (1, 1.4))
    assert list(changes(compared(a, b)).values()) == verdict


def test_rows_are_matched_where_fusion_differs(compared):
    a = timing({"a+b": 2, "c": 1, "d": 1, "gone": 1}, noise=0)
    b = timing({"a": 1, "b+c": 5, "new": 1, "d": 1}, noise=0)
    assert [(row["layers"], row["a_ms"], row["b_ms"], row["verdict"]) for row in compared(a, b)["rows"]] == [
        (["a", "b", "c"], 3, 6, "slower"),
        (["d"], 1, 1, "noise"),
        (["gone"], 1, None, "removed"),
        (["new"], None, 1, "added"),
    ]


@given(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=12), st.data())
def test_two_fusions_of_a_net_part_only_where_both_do(names, data):
    cuts = [data.draw(st.sets(st.integers(0, len(names)))) | {0, len(names)} for _ in "ab"]

    def pieces(cuts):
        return [tuple(names[start:end]) for start, end in itertools.pairwise(sorted(cuts))]

    matches = match_steps(*([SavedStep(piece, "", None, {}) for piece in pieces(own)] for own in cuts))
    for side in zip(*matches, strict=True):
        assert [sum((step.layers for step in steps), ()) for steps in side] == pieces(cuts[0] & cuts[1])


def test_different_machines_are_pointed_out_and_not_evened_out(cli, compared, tmp_path):
    other = timing(pace=1.2, device={"kind": "cpu", "name": "Another", "threads": 4})
    document = compared(timing(), other)
    assert document["shift"] is None and set(document["notes"]) == {"machines_differ", "threads_differ"}
    shown = cli("compare", *saved(tmp_path, a=timing(), b=other)).stdout
    assert "The machines differ: A CPU in A, Another in B." in shown


def test_a_report_of_the_first_version_is_compared_with_a_new_one(cli, report, in_tmp):
    cli("time", LENET, "--iterations", 3, "--no-fuse", "--json", "new.json")
    old, rows = json.loads(FIRST_VERSION.read_text()), report("compare", FIRST_VERSION, "new.json")["rows"]
    fused = next(step for step in old["steps"] if step["layers"] == ["hidden", "relu"])
    found = {row["pass"]: (row["a_ms"], len(row["b_kernels"])) for row in rows if row["layers"] == fused["layers"]}
    assert found == {way: (fused[f"{way}_ms"]["median"], 2) for way in ("forward", "backward")}
    new = json.loads((in_tmp / "new.json").read_text())
    assert set(old) <= set(new) and set(old["steps"][0]) <= set(new["steps"][0])


def test_a_slowdown_is_found_between_reports_of_the_first_version(compared):
    old, slower = (json.loads(FIRST_VERSION.read_text()) for _ in "ab")
    step = next(step for step in slower["steps"] if step["layers"] == ["conv2"])
    step["backward_ms"] = {key: 1.2 * ms for key, ms in step["backward_ms"].items()}
    assert changes(compared(old, slower)) == {"conv2": "slower"}


def test_sweeps_are_compared_run_by_run(cli, compared, tmp_path):
    def sweep(*batches, row_ms=ROW_MS):
        return {"schema": 1, "runs": [timing(row_ms, blobs={"data": [batch, 3]}) for batch in batches]}

    document = compared(sweep(1, 8, 64), sweep(8, 1, row_ms=slowed("layer9", 2)), "--fail-above", 10, status=1)
    assert [(run["a"]["batch_size"], run["b"]["batch_size"]) for run in document["runs"]] == [(1, 1), (8, 8)]
    assert "unmatched_runs" in document["runs"][-1]["notes"]
    assert "have no run with" in cli("compare", *saved(tmp_path, a=sweep(1, 2), b=sweep(3, 4)), status=2).stderr


def test_the_other_forms_agree_with_the_json(cli, compared, tmp_path):
    rows = compared(timing(), timing(slowed("layer9", 2), seed=1))["rows"]
    files = tmp_path / "a.json", tmp_path / "b.json"
    lines = list(csv.DictReader(cli("compare", *files, "--csv", "-").stdout.splitlines()))
    assert np.array_equal([float(line["ratio"]) for line in lines[:-1]], [row["ratio"] for row in rows])
    shown = cli("compare", *files, "--top", 1, "--markdown", "-").stdout
    assert f"| layer9 | {rows[9]['a_ms']:.3f} |" in shown and "layer8" not in shown


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_redirected_by_powershell_is_read(encoding, report, in_tmp):
    (in_tmp / "a.json").write_text(FIRST_VERSION.read_text(), encoding)
    assert not report("compare", "a.json", FIRST_VERSION)["changed"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "b.json: no such file"),
        ("", "b.json: this is not JSON"),
        ("LeNet, TRAIN", "b.json: this is not JSON"),
        ([], "b.json: this is not a report of `caffe-py time`"),
        ({"schema": 1, "cpu": {}}, "it has no 'blobs'"),
        ({"schema": 2}, "its schema is not 1"),
        (timing(count=3, total_ms={"median": math.nan}), "a time is negative or not a number"),
        (timing(count=3, total_ms={"median": 0}), "it took no time"),
    ],
)
def test_what_is_no_timing_is_refused(content, complaint, cli, in_tmp):
    if content is not None:
        (in_tmp / "b.json").write_text(content if isinstance(content, str) else json.dumps(content))
    assert complaint in cli("compare", FIRST_VERSION, "b.json", status=2).stderr


def test_a_timing_is_never_replaced_by_its_comparison(cli, tmp_path):
    a, b = saved(tmp_path, a=timing(count=3), b=timing(count=3))
    assert "would replace an input" in cli("compare", a, b, "--json", b, status=2).stderr


@pytest.mark.parametrize("pace", [1.12, 1.25])
def test_a_total_above_the_limit_is_inconclusive_if_drift_could_explain_it(pace, cli, compared, tmp_path):
    a, b = timing(noise=0), timing(noise=0, pace=pace)
    shown = cli("compare", *saved(tmp_path, a=a, b=b), "--fail-above", 10, status=1).stdout
    assert f"INCONCLUSIVE: the forward pass ({pace - 1:+.0%})" in shown and "Passed" not in shown
    assert compared(a, b, "--fail-above", 10, "--drift", 1000, status=1)["inconclusive"]
    assert compared(a, b, "--fail-above", 30)["passed"] and compared(a, b)["passed"]
    assert not compared(a, timing(noise=0, pace=2), "--fail-above", 10, status=1)["inconclusive"]


def sweep_of(*runs):
    return {"schema": 1, "runs": [timing(blobs={"data": [batch, 3]}, pace=pace) for batch, pace in runs]}


@pytest.mark.parametrize(
    ("a", "b", "key"),
    [
        (sweep_of((1, 1), (8, 1)), sweep_of((1, 1)), "unmatched_runs"),
        (timing(backward_ms={"median": 9}), timing(), "passes_differ"),
        (timing(waiting_share=0.5), timing(), "baseline_disturbed"),
        (timing(reference_ms={"median": 0.2}), timing(reference_ms={"median": 0.1}), "baseline_disturbed"),
        (timing(count=1), timing(count=1), "few_samples"),
    ],
)
def test_the_gate_does_not_pass_what_it_cannot_judge(a, b, key, cli, compared, tmp_path):
    document = compared(a, b, "--fail-above", 10, status=1)
    assert document["unjudged"] == [key] and document["inconclusive"]
    shown = cli("compare", *saved(tmp_path, a=a, b=b), "--fail-above", 10, status=1).stdout
    assert "INCONCLUSIVE" in shown and "Passed" not in shown
    assert compared(a, b)["passed"]


def test_each_turn_of_a_repeated_point_meets_the_gate(compared):
    document = compared(sweep_of((1, 1), (1, 1)), sweep_of((1, 2), (1, 1)), "--fail-above", 10, status=1)
    assert [run["passed"] for run in document["runs"]] == [False, True]
