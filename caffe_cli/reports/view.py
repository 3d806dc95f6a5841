"""A report as lines and tables, which the terminal, Markdown and the page each show in their own way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from caffe_cli.reports.output import Document

Tone = Literal["", "strong", "faint", "warning", "good", "bad"]


class Line(NamedTuple):
    text: str
    tone: Tone = ""


class Title(NamedTuple):
    text: str


class Column(NamedTuple):
    """`value` is what sorts a record's cell, or None for an empty one. `show` formats it."""

    heading: str
    value: Callable[[Document], Any]
    show: Callable[[Any], str] = str
    is_label: bool = False  # Labels come first, and say what the row is.

    def text(self, record: Document) -> str:
        return "-" if (value := self.value(record)) is None else self.show(value)


class Table(NamedTuple):
    caption: str
    columns: Sequence[Column]
    records: Sequence[Document]
    tone: Callable[[Document], Tone] = lambda record: ""


Block = Title | Line | Table


class Selection(NamedTuple):
    sort: str | None = None
    top: int | None = None

    def apply(self, records: Iterable[Document], orders: Mapping[str, Callable[[Document], float]]) -> list[Document]:
        """Sort and cut the records. With `top` but no `sort`, they are sorted by the first of the `orders`."""
        if self.sort or self.top:
            records = sorted(records, key=orders[self.sort or next(iter(orders))], reverse=True)
        return list(records)[: self.top]
