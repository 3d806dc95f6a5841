"""Applying --set FIELD=VALUE to a solver's definition."""

from collections.abc import Iterable

from google.protobuf import text_encoding

from caffe_prototxt.errors import require, suggestion
from caffe_prototxt.schema import SolverParameter
from caffe_prototxt.solvers import parse_solver


def override(solver: SolverParameter, settings: Iterable[str]) -> None:
    """Each value replaces the field's, and an empty one clears it. Text needs no quotes, and a list no brackets."""
    fields = solver.DESCRIPTOR.fields_by_name
    for setting in settings:
        name, equals, value = (part.strip() for part in setting.partition("="))
        source = f"--set {setting}"
        require(equals, f"{source}: expected FIELD=VALUE")
        require(name in fields, f"{source}: a solver has no field '{name}'{suggestion(name, fields)}")
        field, is_list = fields[name], hasattr(getattr(solver, name), "append")
        solver.ClearField(name)  # type: ignore[arg-type]
        if not value:
            continue
        if field.type != field.TYPE_MESSAGE and value[0] not in "[\"'":
            items = [item.strip() for item in value.split(",")] if is_list else [value]
            if field.type == field.TYPE_STRING:
                items = [f'"{text_encoding.CEscape(item.encode(), as_utf8=False)}"' for item in items]
            value = f"[{', '.join(items)}]" if is_list else items[0]
        solver.MergeFrom(parse_solver(f"{name}: {value}", source))
