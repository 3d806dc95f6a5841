"""The tables and sentences that show a timing, or a sweep of timings."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from caffe_cli.reports.output import Document, median, runs_of, step_ms
from caffe_cli.reports.view import Block, Column, Line, Selection, Table, Title
from caffe_cli.reports.wording import conditions, counted, decimals, duration, row_name, scaled, warnings
from caffe_prototxt.errors import shape_text, some_names

_ORDERS: dict[str, Callable[[Document], float]] = {
    "time": step_ms,
    "forward": lambda step: median(step["forward_ms"]),
    "backward": lambda step: median(step["backward_ms"]),
    "macs": itemgetter("macs"),
    "bytes": lambda step: step["bytes"] + step["backward_bytes"],
}
_HEADINGS = {"forward": "Fwd ms", "backward": "Bwd ms", "total": "Total ms", "p99": "p99 ms"}
_SCREENFUL = 15  # rows
_ENOUGH_FOR_P99 = 100
_ABOVE_CEILING = {
    "compute": "the kernel needs fewer multiplications than its MACs (as Winograd does), or runs on faster units "
    "(such as tensor cores)",
    "memory": "the data was in a cache, which is faster than memory",
}
_SHARE = Column("Share", lambda record: record.get("share"), "{:.1%}".format)
_MACS = Column("MACs", lambda record: record["macs"] or None, scaled)
_FLOPS = Column("FLOP/s", lambda record: record["flops_per_second"] or None, scaled)


def time_view(report: Document, selection: Selection) -> Iterator[Block]:
    """The totals come last, where a terminal leaves them in sight."""
    if "runs" in report:
        for run in report["runs"] if any(selection) else []:
            yield Title(title(run))
            yield from steps(run, selection)
        yield from sweep_view(report)
        return
    yield Title(title(report))
    yield from steps(report, selection)
    yield from types(report)
    for name in passes(report):
        summary = report[f"{name}_ms"]
        yield Line(f"{name.title():<9}{summary['median']:>9.3f} ms   {', '.join(spread(summary))}", "strong")
    yield Line(", ".join(f"{figure} {meaning}" for figure, meaning in throughput(report)) + ".")
    yield from method(report)
    yield from (Line(note, "warning") for note in warnings(report))


def title(report: Document) -> str:
    return f"{_subject(report)}, batch {report['batch_size']}, {conditions(report)}"


def passes(report: Document) -> list[str]:
    return ["forward", "backward", "total"] if report["backward_ms"] else ["forward"]


def spread(summary: Document) -> list[str]:
    margin = [] if summary["margin"] is None else [f"±{summary['margin']:.1%}"]
    return [*margin, *(f"{key} {summary[key]:.3f}" for key in ("p25", "p75", "p90", "p99"))]


def step_spread(step: Document) -> float | None:
    """The interquartile range as a fraction of the median, over both passes."""
    summaries = [step[key] for key in ("forward_ms", "backward_ms") if step[key]]
    return sum(each["p75"] - each["p25"] for each in summaries) / step_ms(step) if step_ms(step) else None


def throughput(report: Document) -> list[tuple[str, str]]:
    figures = [(_rate(report["images_per_second"]), "images/s")]
    if report["macs"]:
        figures += [(scaled(report["macs"], ""), "MACs"), (scaled(report["flops_per_second"], "FLOP/s"), "achieved")]
    return [*figures, (scaled(report["memory"]["peak_bytes"], "B"), "peak memory")]


def shown_steps(report: Document) -> list[Document]:
    """The steps without the Splits that take no time. Most of those were inserted, and are not in the user's file."""
    return [step for step in report["steps"] if step_ms(step) or step["types"] != ["Split"]]


def steps(report: Document, selection: Selection) -> Iterator[Block]:
    every = shown_steps(report)
    chosen = selection.apply(every, _ORDERS)
    records = chosen + report["transfers"]
    columns = [
        Column("Layers", row_name, is_label=True),
        Column("Kernel", itemgetter("kernel"), is_label=True),
        Column("Output", itemgetter("shape"), shape_text, is_label=True),
        *_times(passes(report)[:2], records, lambda step, key: step[key] and step[key]["median"]),
        _SHARE,
        Column("Spread", step_spread, "{:.0%}".format),
        Column("Memory", lambda step: step["param_bytes"] + step["output_bytes"] or None, scaled),
        _MACS,
        _FLOPS,
        Column("Bytes/s", lambda step: step["bytes_per_second"] or None, scaled),
    ]
    if report["ceilings"]:
        columns += [Column("Bound", itemgetter("bound")), Column("Ceiling", itemgetter("of_ceiling"), "{:.0%}".format)]
    yield Table("Steps", columns, records, lambda step: "" if step["layers"] else "faint")
    if left_out := len(every) - len(chosen):
        rest = max(1 - sum(step["share"] for step in chosen), 0)
        yield Line(f"Not shown: {counted(left_out, 'row')} with {rest:.1%} of the time.")
    elif len(every) > _SCREENFUL and not selection.sort:
        slowest = Selection(top=3).apply(every, _ORDERS)
        names = (f"{next(iter(step['layers']), row_name(step))} {step['share']:.1%}" for step in slowest)
        yield Line(f"Slowest: {', '.join(names)}. --top N lists the N slowest rows.")
    yield Line(_legend(records), "faint")
    yield from (Line(text, "faint") for text in _about_ceilings(report, chosen))


def types(report: Document) -> Iterator[Block]:
    """Where each type has a single step, this would only repeat the rows."""
    records = [total for total in report["types"] if total["share"]]
    if any(total["steps"] > 1 and total["type"] for total in records):
        columns = [
            Column("Type", lambda total: total["type"] or "(copies)", is_label=True),
            Column("Steps", itemgetter("steps")),
            *_times(passes(report)[:2], records, lambda total, key: total[key]),
            _SHARE,
            _MACS,
        ]
        yield Table("Time by type", columns, records)


def method(report: Document) -> Iterator[Line]:
    total, setup = report["total_ms"], {name: duration(value) for name, value in report["setup_ms"].items()}
    iterations = counted(len(total["samples"]), "iteration")
    outliers = f" ({counted(total['outliers'], 'outlier')})" if total["outliers"] else ""
    margin = "" if total["margin"] is None else ", and ± is a median's 95% confidence interval"
    yield Line(f"Times are medians of {iterations}{outliers}{margin}.")
    if len(total["samples"]) < _ENOUGH_FOR_P99:
        yield Line(f"With under {_ENOUGH_FOR_P99} iterations, p99 is little more than the slowest one.")
    if not report["settled"]:
        advice = "To narrow it, raise --max-seconds or --iterations."
        yield Line(f"Timing ended before the median was known to ±1%. {advice}")
    yield Line(_gap(report))
    if report["inputs"]:
        yield Line(f"Every iteration ran on the first batch of {some_names(report['inputs'], 3)}, already loaded.")
    if report["inputs_to_gpu_ms"] and not report["streams"]:
        up, down = (duration(median(report[key])) for key in ("inputs_to_gpu_ms", "outputs_to_host_ms"))
        yield Line(f"Not included: {up} to copy the inputs to the GPU, {down} to copy the outputs back.")
    yield Line(f"Setup: loading {setup['load']}, compiling {setup['compile']}, first run {setup['first_pass']}.")


def sweep_view(report: Document) -> Iterator[Block]:
    runs = runs_of(report)
    first, best = runs[0], max(runs, key=itemgetter("images_per_second"))
    yield Title(f"{_subject(first)}, on {first['device']['name']}")
    columns = [Column("Batch", itemgetter("batch_size")), Column("Precision", itemgetter("precision"))]
    if "threads" in first["device"]:
        columns.append(Column("Threads", lambda run: run["device"]["threads"]))
    if first["streams"]:
        columns.append(Column("Streams", itemgetter("streams")))
    columns += [
        *_times(passes(first)[::2], runs, lambda run, key: median(run[key])),
        *_times(["p99"], runs, lambda run, key: run["total_ms"]["p99"]),
        Column("Uncertainty", lambda run: run["total_ms"]["margin"], "±{:.1%}".format),
        Column("Images/s", itemgetter("images_per_second"), _rate),
        _FLOPS,
        Column("Memory", lambda run: run["memory"]["peak_bytes"], lambda size: scaled(size, "B")),
    ]
    yield Table("Sweep", columns, runs, lambda run: "strong" if run is best else "")
    yield Line(f"Highest throughput: batch {best['batch_size']}, {conditions(best)}.")
    shared = [note for note in warnings(first) if all(note in warnings(run) for run in runs)]
    yield from (Line(note, "warning") for note in shared)
    for run in runs:
        threads = f", {counted(run['device']['threads'], 'thread')}" if "threads" in run["device"] else ""
        threads += f", {counted(run['streams'], 'stream')}" if run["streams"] else ""
        own = (note for note in warnings(run) if note not in shared)
        yield from (Line(f"Batch {run['batch_size']}, {run['precision']}{threads}: {note}", "warning") for note in own)


def _subject(report: Document) -> str:
    return f"{report['name'] or report['model']}, {report['phase']}" + (", cold cache" if report["cold_cache"] else "")


def _rate(images_per_second: float) -> str:
    return f"{images_per_second:,.0f}" if images_per_second >= 100 else f"{images_per_second:.3g}"


def _times(
    names: Sequence[str], records: Sequence[Document], read: Callable[[Document, str], float | None]
) -> list[Column]:
    def column(name: str) -> Column:
        return Column(_HEADINGS[name], lambda record: read(record, f"{name}_ms"), lambda value: f"{value:.{places}f}")

    places = decimals(read(record, f"{name}_ms") or 0 for record in records for name in names)
    return list(map(column, names))


def _legend(shown: Sequence[Document]) -> str:
    sentences = ["Spread is the interquartile range, and Memory the bytes of the parameters and the output."]
    sentences.append("MACs are the multiply-accumulates of the forward pass.")
    if any(len(step["layers"]) > 1 for step in shown):
        sentences.append("Layers joined by + run fused, as one step.")
    if not all(step["layers"] for step in shown):
        sentences.append("A row in parentheses copies that blob, or changes its layout.")
    return " ".join(sentences)


def _about_ceilings(report: Document, shown: Sequence[Document]) -> Iterator[str]:
    if not (ceilings := report["ceilings"]):
        yield "To see whether compute or memory limits each row, run `caffe-py device-query --measure` once."
        return
    compute, memory = scaled(ceilings["flops_per_second"], "FLOP/s"), scaled(ceilings["memory_bytes_per_second"], "B/s")
    yield "Bound is what limits a row, and Ceiling is how close the row comes to the device's peak for that limit."
    yield f"The peaks, measured on {ceilings['measured']}, are {compute} for compute and {memory} for memory."
    for bound, reason in _ABOVE_CEILING.items():
        if any(step["bound"] == bound and step["of_ceiling"] > 1.005 for step in shown):
            yield f"Over 100% of {bound} means that {reason}."


def _gap(report: Document) -> str:
    """Why the rows and the total differ."""
    rows, total = report["rows_ms"], report["total_ms"]["median"]
    if report["streams"]:
        return f"The totals are each pass's latency under this load. The rows are timed alone: {rows:.3f} ms in all."
    gap = f"The rows are timed separately, and add up to {rows:.3f} ms ({rows / total - 1:+.1%})"
    if abs(rows / total - 1) < 0.03:
        return f"{gap}."
    if rows < total:
        return f"{gap}: only the total includes Python's overhead and interruptions by other programs."
    if report["cold_cache"]:
        return f"{gap}: the caches are flushed before every row, but only once for the total."
    if report["device"]["kind"] == "cpu":
        return f"{gap}: each row's timer adds a little, and noise differs between runs."
    timers = sum(bool(median(step[key])) for step in report["steps"] for key in ("forward_ms", "backward_ms"))
    cost = f"about {duration(timers * report['ceilings']['timer_ms'])}" if report["ceilings"] else "a few µs each"
    return f"{gap}: their {timers} timers take {cost}, and steps cannot overlap while they are timed."
