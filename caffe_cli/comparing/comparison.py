"""The report of `compare`."""

import math
from collections.abc import Iterator, Sequence

from caffe_cli.comparing.estimates import Estimator, of_total
from caffe_cli.comparing.matching import Match, match_steps
from caffe_cli.comparing.saved import SavedRun, SavedStep, read_runs
from caffe_cli.comparing.verdicts import Interval, Judge, Pair
from caffe_cli.reports.output import SCHEMA, Document, of_runs
from caffe_cli.reports.wording import counted
from caffe_cli.timing.samples import margin
from caffe_prototxt.errors import require, shape_text

DRIFT, STEADY_GPU_DRIFT = 30.0, 5.0  # percent
_USUAL_PACE = 1.3  # Up to here the reference job may differ, and the rows still move alike.
_JITTER_MS = {"gpu": 0.002, "cpu": 0.005, "python": 0.04}
_UNJUDGED = ("unmatched_runs", "passes_differ", "baseline_disturbed", "few_samples")  # keys of notes
_UNSTEADY = {  # by the key of a note of `time`
    "noisy": "noisy, so small changes may go unseen",
    "throttled": "throttled, so the times may be longer than usual",
    "launch_bound": "dominated by launch overhead, which hides changes in the kernels",
}


def compare_files(a_path: str, b_path: str, drift: float | None, fail_above: float | None) -> Document:
    """Two sweeps are compared run by run."""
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
    ways = [way for way in ("forward", "backward") if way in a.passes and way in b.passes]
    drift = _usual_drift(a, b) if drift is None else drift
    differences = _differences(a, b)
    pace = 1.0 if differences.keys() & {"machines_differ", "threads_differ"} else _change_of_pace(a, b)
    rows = list(_rows(a, b, ways, alike=not differences))
    names = [*ways, "total"] if "backward" in ways else ways
    totals = {name: Pair(of_total(a.passes[name]), of_total(b.passes[name]), jitter_ms=_jitter_ms(b)) for name in names}
    whole = totals[names[-1]]
    in_both = [pair for _, pair in rows if pair.a.ms and pair.b.ms]
    judge = Judge(in_both, whole, drift / 100, _crowding(a, b) + abs(math.log(pace)))
    outside_rows = abs(1 - sum(pair.a.ms for _, pair in rows) / whole.a.ms)
    judged_rows = [_outcome(row, pair, judge.row(pair) if pair.a.ms and pair.b.ms else None) for row, pair in rows]
    judged_totals = [_outcome({"pass": name}, pair, judge.total(pair, outside_rows)) for name, pair in totals.items()]
    limit, notes = math.inf if fail_above is None else 1 + fail_above / 100, differences | _notes(a, b, pace)
    for outcome in (outcomes := judged_rows + judged_totals):
        # If all the rest got faster, a row that stayed as it was has not failed.
        surely = outcome["verdict"] == "slower" and outcome["ratio"] > 1 and outcome["adjusted"] > limit
        outcome["inconclusive"] = not surely and "layers" not in outcome and outcome["ratio"] > limit
        outcome["failed"] = surely or outcome["inconclusive"]
    if (ratio := whole.b.ms / whole.a.ms) <= limit:
        notes |= {key: note for key, factor, note in _blind_spots(a, b, whole, pace) if ratio * factor > limit}
    report = {
        "schema": SCHEMA,
        "a": dict(a.conditions),
        "b": dict(b.conditions),
        "drift_percent": drift,
        "shift": None if judge.shift is None else math.exp(judge.shift),
        "rows": judged_rows,
        "totals": judged_totals,
        "changed": any(outcome["verdict"] in ("slower", "faster") for outcome in outcomes),
        "notes": notes,
        "fail_above": fail_above,
    }
    return report | _gate(report)


def _gate(report: Document) -> Document:
    """What cannot be judged does not pass."""
    unjudged = [key for key in _UNJUDGED if key in report["notes"] and report["fail_above"] is not None]
    failed = [outcome for outcome in report["rows"] + report["totals"] if outcome["failed"]]
    passed = not (failed or unjudged)
    inconclusive = not passed and all(outcome["inconclusive"] for outcome in failed)
    return {"unjudged": unjudged, "inconclusive": inconclusive, "passed": passed}


def _blind_spots(a: SavedRun, b: SavedRun, whole: Pair, pace: float) -> Iterator[tuple[str, float, str]]:
    """What could hide a slowdown of the total: a key for the note, the factor that it could hide, and the note."""
    handicap = max(1 / pace, math.exp(_crowding(a) - _crowding(b)))
    if handicap > _USUAL_PACE:
        yield (
            "baseline_disturbed",
            handicap,
            "The machine was busy during A, which could hide a slowdown. Time A again.",
        )
    if any(margin(run.passes["total"].samples) is None for run in (a, b)):
        yield "few_samples", math.exp(whole.error), "Too few iterations to rule out a slowdown. Raise --iterations."


def _rows(a: SavedRun, b: SavedRun, ways: Sequence[str], alike: bool) -> Iterator[tuple[Document, Pair]]:
    estimators = Estimator(a), Estimator(b)
    for number, match in enumerate(match_steps(a.steps, b.steps)):
        kernels = [[step.kernel for step in side] for side in match]
        layers = [_layers(side) for side in match]
        row = {"layers": list(dict.fromkeys(layers[0] + layers[1])), "blob": (match.a or match.b)[-1].blob}
        row |= {"a_kernels": kernels[0], "b_kernels": kernels[1]}
        is_witness = alike and layers[0] and layers[0] == layers[1] and kernels[0] == kernels[1]
        jitter_ms = _jitter_ms(b, kernels[0] + kernels[1])
        for way in ways:
            pair = _pair(match, way, estimators)._replace(witness=number if is_witness else None, jitter_ms=jitter_ms)
            if pair.a.ms or pair.b.ms:
                yield row | {"pass": way}, pair


def _jitter_ms(run: SavedRun, kernels: Sequence[str] = ()) -> float:
    on_gpu = _is_on_gpu(run)
    in_python = "host" in kernels or ("plain" in kernels and not on_gpu)
    return _JITTER_MS["python" if in_python else "gpu" if on_gpu else "cpu"]


def _is_on_gpu(run: SavedRun) -> bool:
    return run.conditions["device"].get("kind") == "gpu"


def _layers(steps: Sequence[SavedStep]) -> list[str]:
    return [name for step in steps for name in step.layers]


def _pair(match: Match, way: str, estimators: Sequence[Estimator]) -> Pair:
    a, b = (
        estimator.of_steps([step.passes[way] for step in side if way in step.passes])
        for estimator, side in zip(estimators, match, strict=True)
    )
    return Pair(a, b)


def _outcome(subject: Document, pair: Pair, interval: Interval | None) -> Document:
    times = subject | {"a_ms": pair.a.ms or None, "b_ms": pair.b.ms or None}
    if not interval:
        return times | dict.fromkeys(("ratio", *Interval._fields)) | {"verdict": "added" if pair.b.ms else "removed"}
    return times | {"ratio": pair.b.ms / pair.a.ms} | interval._asdict() | {"verdict": interval.verdict}


def _by_point(runs: Sequence[SavedRun]) -> dict[tuple[object, ...], SavedRun]:
    """A point that a sweep has several times goes by its turn."""
    facts = [run.conditions for run in runs]
    points = [(each["batch_size"], each["precision"], each["device"].get("threads")) for each in facts]
    return {(*points[index], points[:index].count(points[index])): run for index, run in enumerate(runs)}


def _usual_drift(*runs: SavedRun) -> float:
    steady_gpu = all(_is_on_gpu(run) and not _UNSTEADY.keys() & run.notes for run in runs)
    return STEADY_GPU_DRIFT if steady_gpu else DRIFT


def _crowding(*runs: SavedRun) -> float:
    return -math.log1p(-min(max(run.waiting_share for run in runs), 0.99))


def _change_of_pace(a: SavedRun, b: SavedRun) -> float:
    """The ratio of the reference job's times, or 1 if that is not remarkable."""
    if not (a.reference and a.reference.median and b.reference and b.reference.median):
        return 1.0
    ratio = b.reference.median / a.reference.median
    return ratio if max(ratio, 1 / ratio) > _USUAL_PACE else 1.0


def _differences(a: SavedRun, b: SavedRun) -> dict[str, str]:
    """In what could move all rows alike, and is no drift."""

    def facts(run: SavedRun) -> dict[str, object]:
        own = run.conditions
        return {
            "machines": own["device"]["name"],
            "threads": own["device"].get("threads", "none"),
            "precisions": own["precision"],
            "phases": own["phase"],
            "inputs": shape_text(own["input_shape"]),
            "caches": "cold" if own["cold_cache"] else "warm",
        }

    pairs = {name: (fact, facts(b)[name]) for name, fact in facts(a).items()}
    return {f"{name}_differ": f"The {name} differ: {x} in A, {y} in B." for name, (x, y) in pairs.items() if x != y}


def _notes(a: SavedRun, b: SavedRun, pace: float) -> dict[str, str]:
    notes, old, new = {}, a.conditions["versions"], b.conditions["versions"]
    if changed := [
        f"{name} {old[name]} in A, {new[name]} in B" for name in old if new.get(name, old[name]) != old[name]
    ]:
        notes["versions_differ"] = f"The versions differ: {'; '.join(changed)}."
    if pace != 1:
        notes["pace_differs"] = (
            f"The machine's own speed changed: a fixed reference task took {pace:.2f} times as long in B as in A. "
            "That widens the ranges; time both again to narrow them."
        )
    if a.passes.keys() != b.passes.keys():
        notes["passes_differ"] = "Only one of the runs has a backward pass, so only forward is compared."
    for key, word in _UNSTEADY.items():
        if which := [name for name, run in (("A", a), ("B", b)) if key in run.notes]:
            notes[key] = f"{'Both runs were' if len(which) > 1 else f'Run {which[0]} was'} {word}."
    return notes
