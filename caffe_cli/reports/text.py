"""A view as text: for a terminal of any width, or as Markdown."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from caffe_cli.reports.output import Document, Writer, as_json, publish_all
from caffe_cli.reports.view import Block, Line, Table, Title
from caffe_cli.terminal import console, printable

_STYLES = {"": "", "strong": "bold", "faint": "dim", "warning": "yellow", "good": "green", "bad": "red"}
_INDENT = "  "
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])")  # Within a word, _ means nothing.


def publish_view(report: Document, view: Iterable[Block], paths: Mapping[str, str], **writers: Writer) -> None:
    """Show the view, and write each format in `paths`. Only Markdown follows the view's --sort and --top."""
    blocks = list(view)
    writers |= {"json": as_json, "markdown": lambda _: as_markdown(blocks)}
    reports = [(path, writers[name]) for name, path in paths.items()]
    publish_all(report, lambda _: for_terminal(blocks, console()), reports)


def for_terminal(blocks: Iterable[Block], console: Console) -> Iterator[Text]:
    width = console.width
    for text in _unwrapped(blocks, width):
        for line in [text] if text.cell_len <= width else text.wrap(console, width):
            line.rstrip()
            yield line


def _unwrapped(blocks: Iterable[Block], width: int) -> Iterator[Text]:
    previous: Block | None = None
    for block in blocks:
        if previous and _starts_paragraph(block, previous):
            yield Text()
        if isinstance(block, Table):
            yield from _table(block, width)
        else:
            style = "bold" if isinstance(block, Title) else _STYLES[block.tone]
            yield Text(printable(block.text), style)
        previous = block


def _starts_paragraph(block: Block, previous: Block) -> bool:
    if not isinstance(block, Line) or isinstance(previous, Table):
        return True
    return isinstance(previous, Line) and block.tone == "strong" != previous.tone


def _table(table: Table, width: int) -> Iterator[Text]:
    """No letter or figure is ever cut. Labels that do not fit beside their figures go above them."""
    grid = [[column.heading for column in table.columns]]
    grid += [[printable(column.text(record)) for column in table.columns] for record in table.records]
    widths = [max(map(cell_len, cells)) for cells in zip(*grid, strict=True)]
    labels = sum(column.is_label for column in table.columns)
    gap = 2 if sum(widths) + 2 * len(widths) - 2 <= width else 1
    figures_width = sum(widths[labels:]) + gap * len(widths[labels:])
    room = min(max(width - figures_width, 0), sum(widths[:labels]) + gap * max(labels - 1, 0))
    for cells, style in zip(grid, ["bold", *(_STYLES[table.tone(record)] for record in table.records)], strict=True):
        *above, beside = _label_lines(cells[:labels], widths[:labels], room, gap) if labels else [""]
        yield from (Text(line, style) for line in above)
        figures = (cell.rjust(size + gap) for cell, size in zip(cells[labels:], widths[labels:], strict=True))
        yield Text((_padded(beside, room) + "".join(figures))[gap * (not labels) :].rstrip(), style)
        if cells is grid[0]:
            yield Text("─" * min(room + figures_width - gap * (not labels), width), "dim")


def _label_lines(cells: Sequence[str], widths: Sequence[int], room: int, gap: int) -> list[str]:
    """A row's labels, on one line or on two. The last line fits in `room` columns, since the figures go beside it."""
    name, *details = cells
    tail = "".join(" " * gap + _padded(cell, size) for cell, size in zip(details, widths[1:], strict=True))
    if (name_room := room - cell_len(tail)) >= min(widths[0], 12):
        return [_padded(name, name_room) + tail] if cell_len(name) <= name_room else [name, " " * name_room + tail]
    while details and cell_len(_INDENT + " ".join(details)) > room:
        name += f", {details.pop(0)}"
    if not details:
        return [name, ""]
    start = _INDENT + " ".join(details[:-1])
    return [name, _padded(start, room - cell_len(details[-1])) + details[-1]]


def aligned(rows: Sequence[Sequence[str]], right: Sequence[bool], widest: int = sys.maxsize) -> Iterator[str]:
    """The rows as lines, with each column padded to one width. `right` marks the right-aligned columns."""
    widths = [min(max(map(cell_len, column)), widest) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, right, strict=True)
        yield "  ".join(cell.rjust(size) if flush else _padded(cell, size) for cell, size, flush in cells).rstrip()


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def _markdown(block: Block) -> str:
    if isinstance(block, Title):
        return f"### {_escaped(block.text)}"
    if isinstance(block, Line):
        text = _escaped(block.text)
        return {"strong": f"**{text}**", "bad": f"**{text}**", "warning": f"> {text}"}.get(block.tone, text)
    grid = [[column.heading for column in block.columns], ["---" if each.is_label else "--:" for each in block.columns]]
    grid += [[_escaped(column.text(record)) for column in block.columns] for record in block.records]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))
