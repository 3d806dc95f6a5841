"""Rewrite the table of docs/layers.md from the registry."""

import inspect
import re
from pathlib import Path

from caffe_cli.nets.lone_layer import param_field
from caffe_layers import LAYER_TYPES
from caffe_layers.layer import MANY

PAGE = Path(__file__).parent.parent / "docs" / "layers.md"
HEADING = "| Type | Bottoms | Tops | Parameters | Meaning |\n|---|---|---|---|---|\n"


def count_text(fewest: int, most: int) -> str:
    return f"{fewest}" if fewest == most else f"{fewest}+" if most == MANY else f"{fewest}-{most}"


def table() -> str:
    rows = []
    for name, kind in sorted(LAYER_TYPES.items(), key=lambda item: (item[1].__module__.split(".")[1], item[0])):
        meaning = " ".join(inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].split())
        link = f"[{name}](../layers/{kind.__module__.replace('.', '/')}.py)"
        field = f"`{param_field(name)}`" if param_field(name) else ""
        rows.append(f"| {link} | {count_text(*kind.bottoms)} | {count_text(*kind.tops)} | {field} | {meaning} |\n")
    return HEADING + "".join(rows)


if __name__ == "__main__":
    old = PAGE.read_text("utf-8")
    PAGE.write_text(re.sub(re.escape(HEADING) + r"(\|.*\n)*", lambda match: table(), old), "utf-8")
