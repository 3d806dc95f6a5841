"""The report of `test-layer` as lines and a table."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from caffe_cli.inputs.differences import index_text, values_text
from caffe_cli.reports.output import Document
from caffe_cli.reports.view import Block, Column, Line, Table, Title
from caffe_cli.reports.wording import conditions, range_text, warnings
from caffe_prototxt.errors import shape_text


class _Wording(NamedTuple):
    heading: str
    meaning: str
    found: str
    expected: str


_CHECKS = {
    "gradient": _Wording(
        "Gradient", "backward against finite differences", "backward gives", "finite differences give"
    ),
    "kernel": _Wording("Kernel", "the kernel against the plain layer", "the kernel gives", "the plain layer gives"),
    "gpu": _Wording("GPU", "the GPU against the CPU", "the GPU gives", "the CPU gives"),
    "expect": _Wording("Expect", "the result against the expected one", "the net gives", "the file has"),
}


def checks_view(report: Document) -> Iterator[Block]:
    yield Title(f"Layer checks, {conditions(report)}")
    yield from (Line(note, "warning") for note in warnings(report))
    made = {"gpu": report["device"]["kind"] == "gpu", "expect": report["expect"]}
    checks = [name for name in _CHECKS if made.get(name, True)]
    columns = [
        Column("Layer", lambda layer: layer["name"], is_label=True),
        Column("Shapes", _shapes, is_label=True),
        Column("Runs as", lambda layer: layer["kernel"], is_label=True),
        Column("Fwd ms", lambda layer: layer["forward_ms"], "{0[median]:.3f}".format),
        Column("Bwd ms", lambda layer: layer["backward_ms"], "{0[median]:.3f}".format),
        *map(_error_column, checks),
        Column("", _outcome),
    ]
    yield Table("Layers", columns, report["layers"], lambda layer: "" if layer["passed"] else "bad")
    meanings = " ".join(f"{_CHECKS[name].heading} is the error of {_CHECKS[name].meaning}." for name in checks)
    yield Line(f"{meanings} Errors are relative, and - marks a check that was not made.", "faint")
    for layer in report["layers"]:
        title = f"{layer['name']} ({layer['type']})"
        for name, check in layer["checks"].items():
            if check and not check["passed"]:
                yield Line(f"{title}, {_CHECKS[name].meaning}: {_complaint(check)}.", "bad")
                if worst := check["worst"]:
                    found, expected = values_text(worst["found"], worst["expected"])
                    values = f"{_CHECKS[name].found} {found}, and {_CHECKS[name].expected} {expected}"
                    yield Line(
                        f"  At {index_text(worst['index'])}, {values}." if worst["index"] else f"  Here {values}.",
                        "bad",
                    )
        if layer["passed"] and layer["ranges"]:
            yield Line(f"{title} was checked on values in {', '.join(map(range_text, layer['ranges']))}.")
    counts = Counter(map(_outcome, report["layers"]))
    unchecked = f", {counts['UNCHECKED']} could not be checked" if counts["UNCHECKED"] else ""
    yield Line(f"{counts['ok']} passed, {counts['FAILED']} failed{unchecked}", "strong")


def _shapes(layer: Document) -> str:
    return " -> ".join(", ".join(map(shape_text, layer[side])) for side in ("bottoms", "tops")).strip()


def _error_column(name: str) -> Column:
    return Column(_CHECKS[name].heading, lambda layer: layer["checks"][name], _error)


def _error(check: Document) -> str:
    return "-" if check["obstacle"] else "inf" if check["error"] is None else f"{check['error']:.0e}"


def _outcome(layer: Document) -> str:
    if layer["passed"]:
        return "ok"
    failed = any(check and not check["passed"] and not check["obstacle"] for check in layer["checks"].values())
    return "FAILED" if failed else "UNCHECKED"


def _complaint(check: Document) -> str:
    if check["obstacle"]:
        return f"it could not be checked, since {check['obstacle']}"
    if check["error"] is None:
        return f"the error of {check['part']} is NaN or infinite"
    return f"{check['part']} is off by {_error(check)}, and the tolerance is {check['tolerance']:.0e}"
