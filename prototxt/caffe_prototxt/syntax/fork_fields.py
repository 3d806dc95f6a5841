"""Forks' fields that the schema reads, so that a definition parses, but that no code obeys."""

from collections.abc import Iterator

from google.protobuf.message import Message

_FIRST_NUMBER = 2000


def unobeyed(message: Message) -> Iterator[str]:
    """The paths of such fields in a layer, a solver or one of their blocks, unless they have their defaults."""
    for field, value in message.ListFields():
        if field.number >= _FIRST_NUMBER:
            if value != field.default_value:
                yield field.name
        elif isinstance(value, Message):
            yield from (f"{field.name}.{name}" for name in unobeyed(value))
