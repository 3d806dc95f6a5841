"""The JSON report of `compare`: a ratio and a verdict for each row, notes, and the outcome of --fail-above."""

import math
from collections.abc import Iterator, Sequence

from caffe_cli.comparing.estimates import Estimator, of_total
from caffe_cli.comparing.matching import Match, match_steps
from caffe_cli.comparing.saved import SavedRun, read_runs
from caffe_cli.comparing.verdicts import Interval, NoiseModel, Pair
from caffe_cli.reports.output import SCHEMA, Document, of_runs
from caffe_cli.reports.wording import counted
from caffe_cli.timing.samples import margin
from caffe_prototxt.errors import require, shape_text

DRIFT, STEADY_GPU_DRIFT = 30.0, 5.0  # percent
FEW_SAMPLES = "Too few iterations to rule out a slowdown. Raise --iterations."
_USUAL_SPEED_RATIO = 1.3  # If the reference task's time differs by less than this, all rows still drift alike.
_JITTER_MS = {"gpu": 0.002, "cpu": 0.005, "python": 0.04}  # how much even the briefest step varies between runs
_UNJUDGED = ("unmatched_runs", "passes_differ", "baseline_disturbed", "few_samples")  # notes that fail --fail-above
_UNSTEADY = {  # by the key of the note in the report of `time`
    "noisy": "noisy, so small changes may go unseen",
    "throttled": "throttled, so the times may be longer than usual",
    "launch_bound": "dominated by launch overhead, which hides changes in the kernels",
}


def compare_files(a_path: str, b_path: str, drift: float | None, fail_above: float | None) -> Document:
    """If the files hold several runs, those with the same batch size, precision and threads are compared."""
    a_runs, b_runs = read_runs(a_path), read_runs(b_path)
    if len(a_runs) == len(b_runs) == 1:
        pairs = [(a_runs[0], b_runs[0])]
    else:
        by_point = _by_point(b_runs)
        pairs = [(run, by_point[point]) for point, run in _by_point(a_runs).items() if point in by_point]
        require(pairs, f"{a_path} and {b_path} have no run with the same batch size, precision and threads")
    reports = [compare_runs(a, b, drift, fail_above) for a, b in pairs]
    for report in reports:
        report["a"]["file"], report["b"]["file"] = a_path, b_path
    if unmatched := len(a_runs) + len(b_runs) - 2 * len(pairs):
        note = f"Left out {counted(unmatched, 'run')} that only one file has. Time both with the same options."
        reports[-1]["notes"]["unmatched_runs"] = note
        reports[-1] |= _gate(reports[-1])
    return of_runs(reports) | {"passed": all(report["passed"] for report in reports)}


def compare_runs(a: SavedRun, b: SavedRun, drift: float | None = None, fail_above: float | None = None) -> Document:
    directions = common_directions(a, b)
    drift = _usual_drift(a, b) if drift is None else drift
    differences = differing_conditions(a, b)
    slowdown = 1.0 if differences.keys() & {"machines_differ", "threads_differ"} else _machine_slowdown(a, b)
    rows = list(_rows(a, b, directions, alike=not differences))
    names = [*directions, "total"] if "backward" in directions else directions
    totals = {name: Pair(of_total(a.passes[name]), of_total(b.passes[name]), jitter_ms=jitter_of(b)) for name in names}
    whole = totals[names[-1]]
    in_both = [pair for _, pair in rows if pair.a.ms and pair.b.ms]
    noise = NoiseModel(in_both, whole, drift / 100, _contention(a, b) + abs(math.log(slowdown)))
    outside_rows = abs(1 - sum(pair.a.ms for _, pair in rows) / whole.a.ms)
    judged_rows = [outcome_of(row, pair, noise.row(pair) if pair.a.ms and pair.b.ms else None) for row, pair in rows]
    judged_totals = [outcome_of({"pass": name}, pair, noise.total(pair, outside_rows)) for name, pair in totals.items()]
    notes, limit = differences | run_notes(a, b, slowdown), _limit(fail_above)
    if (ratio := whole.b.ms / whole.a.ms) <= limit:
        notes |= {key: note for key, factor, note in _hidden_slowdowns(a, b, whole, slowdown) if ratio * factor > limit}
    report = comparison_report(a, b, judged_rows, judged_totals, notes, fail_above)
    return report | {"drift_percent": drift, "shift": None if noise.shift is None else math.exp(noise.shift)}


def comparison_report(
    a: SavedRun,
    b: SavedRun,
    rows: list[Document],
    totals: list[Document],
    notes: dict[str, str],
    fail_above: float | None,
) -> Document:
    """Apply --fail-above to rows and totals that have their verdicts."""
    limit = _limit(fail_above)
    for outcome in rows + totals:
        # If all the rest got faster, a row that stayed as it was has not failed.
        significant = outcome["verdict"] == "slower" and outcome["ratio"] > 1 and outcome["adjusted"] > limit
        outcome["inconclusive"] = not significant and "layers" not in outcome and outcome["ratio"] > limit
        outcome["failed"] = significant or outcome["inconclusive"]
    report = {
        "schema": SCHEMA,
        "a": dict(a.conditions),
        "b": dict(b.conditions),
        "rows": rows,
        "totals": totals,
        "changed": any(outcome["verdict"] in ("slower", "faster") for outcome in rows + totals),
        "notes": notes,
        "fail_above": fail_above,
        "turns": None,
    }
    return report | _gate(report)


def common_directions(a: SavedRun, b: SavedRun) -> list[str]:
    return [direction for direction in ("forward", "backward") if direction in a.passes and direction in b.passes]


def _limit(fail_above: float | None) -> float:
    return math.inf if fail_above is None else 1 + fail_above / 100


def _gate(report: Document) -> Document:
    """The outcome of --fail-above. A comparison that cannot be judged does not pass."""
    unjudged = [key for key in _UNJUDGED if key in report["notes"] and report["fail_above"] is not None]
    failed = [outcome for outcome in report["rows"] + report["totals"] if outcome["failed"]]
    passed = not (failed or unjudged)
    inconclusive = not passed and all(outcome["inconclusive"] for outcome in failed)
    return {"unjudged": unjudged, "inconclusive": inconclusive, "passed": passed}


def _hidden_slowdowns(a: SavedRun, b: SavedRun, whole: Pair, slowdown: float) -> Iterator[tuple[str, float, str]]:
    """What could hide a slowdown of the total: a key for the note, the factor that it could hide, and the note."""
    factor = max(1 / slowdown, math.exp(_contention(a) - _contention(b)))
    if factor > _USUAL_SPEED_RATIO:
        yield "baseline_disturbed", factor, "The machine was busy during A, which could hide a slowdown. Time A again."
    if any(margin(run.passes["total"].samples) is None for run in (a, b)):
        yield "few_samples", math.exp(whole.error), FEW_SAMPLES


def matched_rows(a: SavedRun, b: SavedRun) -> Iterator[tuple[Document, Match]]:
    """The labels of each row, and its steps in both runs."""
    for match in match_steps(a.steps, b.steps):
        layers = dict.fromkeys(name for step in match.a + match.b for name in step.layers)
        kernels = {f"{name}_kernels": [step.kernel for step in side] for name, side in match._asdict().items()}
        yield {"layers": list(layers), "blob": (match.a or match.b)[-1].blob} | kernels, match


def _rows(a: SavedRun, b: SavedRun, directions: Sequence[str], alike: bool) -> Iterator[tuple[Document, Pair]]:
    estimator_a, estimator_b = Estimator(a), Estimator(b)
    for number, (row, match) in enumerate(matched_rows(a, b)):
        layers = [[name for step in side for name in step.layers] for side in match]
        is_control = alike and layers[0] and layers[0] == layers[1] and row["a_kernels"] == row["b_kernels"]
        jitter_ms = jitter_of(b, row["a_kernels"] + row["b_kernels"])
        for direction in directions:
            in_a, in_b = estimator_a.of_steps(match.a, direction), estimator_b.of_steps(match.b, direction)
            pair = Pair(in_a, in_b, number if is_control else None, jitter_ms)
            if pair.a.ms or pair.b.ms:
                yield row | {"pass": direction}, pair


def jitter_of(run: SavedRun, kernels: Sequence[str] = ()) -> float:
    in_python = "host" in kernels or ("plain" in kernels and not run.on_gpu)
    return _JITTER_MS["python" if in_python else "gpu" if run.on_gpu else "cpu"]


def outcome_of(subject: Document, pair: Pair, interval: Interval | None) -> Document:
    times = subject | {"a_ms": pair.a.ms or None, "b_ms": pair.b.ms or None}
    if not interval:
        return times | dict.fromkeys(("ratio", *Interval._fields)) | {"verdict": "added" if pair.b.ms else "removed"}
    return times | {"ratio": pair.b.ms / pair.a.ms} | interval._asdict() | {"verdict": interval.verdict}


def _by_point(runs: Sequence[SavedRun]) -> dict[tuple[object, ...], SavedRun]:
    """The runs by batch size, precision, threads and streams. Repeats of one combination are numbered."""
    facts = [run.conditions for run in runs]
    points = [(each["batch_size"], each["precision"], each["device"].get("threads"), each["streams"]) for each in facts]
    return {(*points[index], points[:index].count(points[index])): run for index, run in enumerate(runs)}


def _usual_drift(*runs: SavedRun) -> float:
    steady_gpu = all(run.on_gpu and not _UNSTEADY.keys() & run.notes for run in runs)
    return STEADY_GPU_DRIFT if steady_gpu else DRIFT


def _contention(*runs: SavedRun) -> float:
    """The logarithm of the factor by which waiting for a core slowed the worst of the runs."""
    return -math.log1p(-min(max(run.waiting_share for run in runs), 0.99))


def _machine_slowdown(a: SavedRun, b: SavedRun) -> float:
    """The ratio of the reference task's time in B to that in A, or 1 if the ratio is within the usual range."""
    if not (a.reference and a.reference.median and b.reference and b.reference.median):
        return 1.0
    ratio = b.reference.median / a.reference.median
    return ratio if max(ratio, 1 / ratio) > _USUAL_SPEED_RATIO else 1.0


def differing_conditions(a: SavedRun, b: SavedRun) -> dict[str, str]:
    """Notes on differing conditions. These move all rows alike, but must not be mistaken for drift."""

    def facts(run: SavedRun) -> dict[str, object]:
        own = run.conditions
        return {
            "machines": own["device"]["name"],
            "threads": own["device"].get("threads", "none"),
            "streams": own["streams"],
            "precisions": own["precision"],
            "phases": own["phase"],
            "inputs": shape_text(own["input_shape"]),
            "caches": "cold" if own["cold_cache"] else "warm",
        }

    pairs = {name: (fact, facts(b)[name]) for name, fact in facts(a).items()}
    return {f"{name}_differ": f"The {name} differ: {x} in A, {y} in B." for name, (x, y) in pairs.items() if x != y}


def run_notes(a: SavedRun, b: SavedRun, slowdown: float = 1) -> dict[str, str]:
    notes, old, new = {}, a.conditions["versions"], b.conditions["versions"]
    if changed := [
        f"{name} {old[name]} in A, {new[name]} in B" for name in old if new.get(name, old[name]) != old[name]
    ]:
        notes["versions_differ"] = f"The versions differ: {'; '.join(changed)}."
    if slowdown != 1:
        notes["pace_differs"] = (
            f"The machine's own speed changed: a fixed reference task took {slowdown:.2f} times as long in B as in A. "
            "That widens the ranges; time both again to narrow them."
        )
    if a.passes.keys() != b.passes.keys():
        notes["passes_differ"] = "Only one of the runs has a backward pass, so only forward is compared."
    for key, word in _UNSTEADY.items():
        if which := [name for name, run in (("A", a), ("B", b)) if key in run.notes]:
            notes[key] = f"{'Both runs were' if len(which) > 1 else f'Run {which[0]} was'} {word}."
    return notes
