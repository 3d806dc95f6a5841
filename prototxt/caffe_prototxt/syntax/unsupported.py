"""A prototxt's unknown types, fields and values, gathered so that one error can list all of it.

Only a net's graph tells which layers take part, and so which of their unknown fields matter. Until then each is kept
inside its message as one of protobuf's own unknown fields, which every copy of the message takes along.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import StringValue

from caffe_prototxt.errors import CaffeError, some_names
from caffe_prototxt.schema import NetParameter

_NUMBER, _KEY = 2**29 - 1, b"\xfa\xff\xff\xff\x0f"  # the last field number, and its key for a string


class Unsupported(NamedTuple):
    kind: str  # "type", "field", "value" or "module"
    name: str
    complaint: str
    fork: str | None = None
    place: str | None = None  # file:line:column
    excerpt: str = ""
    layers: tuple[str, ...] = ()


class UnsupportedError(CaffeError):
    findings: Sequence[Unsupported] = ()


def attach(finding: Unsupported, message: Message) -> None:
    length_and_text = StringValue(value=json.dumps(finding[:-1])).SerializeToString()[1:]
    message.MergeFromString(_KEY + length_and_text)


def attached(message: Message) -> list[Unsupported]:
    fields: Any = UnknownFieldSet(message)
    return [Unsupported(*json.loads(each.data)) for each in fields if each.field_number == _NUMBER]


def require_understood(net: NetParameter) -> None:
    """Refuse a net with any unknown field. Call this before writing a net out, which would drop such fields."""
    refuse(attached(net) + [each._replace(layers=(layer.name,)) for layer in net.layer for each in attached(layer)])


def refuse(findings: Iterable[Unsupported]) -> None:
    """Raise if there are any findings. Those with the same complaint are merged, at the place of the first."""
    alike: dict[str, list[Unsupported]] = defaultdict(list)
    for finding in findings:
        alike[finding.complaint].append(finding)
    if merged := list(map(_merged, alike.values())):
        error = UnsupportedError(_single_message(merged[0]) if len(merged) == 1 else _grouped_message(merged))
        error.findings = merged
        raise error


def _merged(alike: Sequence[Unsupported]) -> Unsupported:
    return alike[0]._replace(layers=tuple(dict.fromkeys(name for each in alike for name in each.layers)))


def _single_message(finding: Unsupported) -> str:
    origin = f"; it seems to come from {finding.fork}" if finding.fork else ""
    return f"{_line(finding)}{origin}\n{finding.excerpt}".rstrip()


def _grouped_message(findings: Sequence[Unsupported]) -> str:
    by_fork: dict[str | None, list[Unsupported]] = defaultdict(list)
    for finding in findings:
        by_fork[finding.fork].append(finding)
    lines = [f"{len(findings)} things are not supported"]
    for fork, group in by_fork.items():
        lines.append(f"From {fork}, it seems:" if fork else "Mistakes, or from an unknown fork:")
        lines += [f"  {_line(finding)}" for finding in group]
    return "\n".join(lines)


def _line(finding: Unsupported) -> str:
    layers = f"layer{'s' * (len(finding.layers) > 1)} {some_names(finding.layers, most=2)}"
    if finding.place:
        return f"{finding.place}: {finding.complaint}" + (f" ({layers})" if finding.layers else "")
    return f"{layers}: {finding.complaint}"
