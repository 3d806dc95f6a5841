"""The tables and sentences that show a comparison."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from caffe_cli.reports.output import Document, runs_of
from caffe_cli.reports.view import Block, Column, Line, Selection, Table, Title, Tone
from caffe_cli.reports.wording import conditions, counted, decimals, row_name

_ORDERS: dict[str, Callable[[Document], float]] = {
    "change": lambda row: abs((row["b_ms"] or 0) - (row["a_ms"] or 0)),
    "ratio": lambda row: row["adjusted"] or 0,
    "time": lambda row: max(row["a_ms"] or 0, row["b_ms"] or 0),
}
_TONES: dict[str, Tone] = {"slower": "bad", "faster": "good"}
_MOST_NAMED = 5
_NOTABLE_SHIFT = 0.05


def comparison_view(report: Document, selection: Selection) -> Iterator[Block]:
    for run in runs_of(report):
        yield from (*heading(run), *row_table(run, selection), *summary(run))


def heading(run: Document) -> Iterator[Block]:
    a, b = run["a"], run["b"]
    yield Title(f"A: {a['file']}, B: {b['file']}")
    yield Line(f"{b['phase']}, batch {b['batch_size']}, {conditions(b)}")


def row_table(run: Document, selection: Selection) -> Iterator[Block]:
    chosen = selection.apply(run["rows"], _ORDERS)
    labels = [Column("Layers", row_name, is_label=True)]
    if len(run["totals"]) > 1:
        labels.append(Column("Pass", lambda row: "fwd" if row["pass"] == "forward" else "bwd"))
    yield Table("Rows", labels + _figures(run, chosen), chosen, tone)
    if left_out := len(run["rows"]) - len(chosen):
        yield Line(f"Not shown: {counted(left_out, 'row')}.")


def summary(run: Document) -> Iterator[Block]:
    label = Column("Whole net", itemgetter("pass"), str.title, is_label=True)
    yield Table("Totals", [label, *_figures(run, run["totals"])], run["totals"], tone)
    yield Line("B/A above 1 means that B is slower. If its range includes 1, the difference may be noise.", "faint")
    yield Line(_about_drift(run), "warning" if abs((run["shift"] or 1) - 1) > _NOTABLE_SHIFT else "faint")
    yield from (Line(note, "warning") for key, note in run["notes"].items() if key not in run["unjudged"])
    yield from _conclusions(run)


def largest_changes(run: Document, count: int | None = None) -> list[Document]:
    return Selection("change", count).apply(run["rows"], _ORDERS)


def outcome_name(run: Document, outcome: Document) -> str:
    if "layers" not in outcome:
        return "the total" if outcome["pass"] == "total" else f"the {outcome['pass']} pass"
    return f"{row_name(outcome)} {outcome['pass']}" if len(run["totals"]) > 1 else row_name(outcome)


def _figures(run: Document, rows: Sequence[Document]) -> list[Column]:
    milliseconds = f"{{:.{decimals(map(_ORDERS['time'], rows))}f}}".format
    return [
        Column("A ms", itemgetter("a_ms"), milliseconds),
        Column("B ms", itemgetter("b_ms"), milliseconds),
        Column("B/A", itemgetter("ratio"), _ratio),
        *([] if run["shift"] is None else [Column("Adjusted", itemgetter("adjusted"), _ratio)]),
        Column("Range", lambda row: row["ratio"] and (row["low"], row["high"]), _range),
        Column("Verdict", itemgetter("verdict")),
    ]


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}" if ratio < 1e4 else f"{ratio:.0e}"


def _change(ratio: float) -> str:
    # A gate may be as tight as 1%, so small changes need a decimal.
    return f"{ratio - 1:+.1%}" if abs(ratio - 1) < 0.095 else f"{ratio - 1:+.0%}"


def _range(ends: Sequence[float]) -> str:
    return "–".join(map(_ratio, ends))


def tone(row: Document) -> Tone:
    return _TONES.get(row["verdict"], "" if row.get("layers", True) else "faint")


def _about_drift(run: Document) -> str:
    if turns := run.get("turns"):
        return f"The runs took turns for {counted(turns['rounds'], 'round')}, so changes in the machine's speed cancel."
    drift = f"The machine's own speed is assumed to differ by up to {run['drift_percent']:g}% between runs"
    if run["shift"] is None:
        return f"{drift}, which widens the ranges. On a steadier machine, lower --drift."
    return f"{drift} (--drift). Most rows changed together by {run['shift'] - 1:+.1%}, which Adjusted leaves out."


def _conclusions(run: Document) -> Iterator[Line]:
    outcomes = run["totals"][::-1] + largest_changes(run)
    for verdict, colour in _TONES.items():
        if found := [outcome for outcome in outcomes if outcome["verdict"] == verdict]:
            yield Line(f"{verdict.title()}: {_named(run, found)}.", colour)
    if not run["changed"]:
        yield Line("No difference stands out from the noise.", "strong")
    if run["fail_above"] is not None:
        yield from _gate(run, outcomes, f"by more than {run['fail_above']:g}%")


def _gate(run: Document, outcomes: Sequence[Document], limit: str) -> Iterator[Line]:
    if failed := [outcome for outcome in outcomes if outcome["failed"] and not outcome["inconclusive"]]:
        yield Line(f"FAILED, slower {limit}: {_named(run, failed)}.", "bad")
    if doubtful := [outcome for outcome in outcomes if outcome["inconclusive"]]:
        again = "Time both again, or lower --drift if the machine's speed is steady."
        advice = f"That may be noise. {'Raise --max-seconds or --iterations.' if run.get('turns') else again}"
        yield Line(f"INCONCLUSIVE: {_named(run, doubtful, 'ratio')} measured slower {limit}. {advice}", "bad")
    yield from (Line(f"INCONCLUSIVE: {run['notes'][key]}", "bad") for key in run["unjudged"])
    if run["passed"]:
        yield Line(f"Passed: nothing was found slower {limit}.", "good")


def _named(run: Document, outcomes: Sequence[Document], figure: str = "adjusted") -> str:
    names = [f"{outcome_name(run, outcome)} ({_change(outcome[figure])})" for outcome in outcomes[:_MOST_NAMED]]
    return ", ".join(names) + (f" and {len(outcomes) - len(names)} more" if len(outcomes) > len(names) else "")
