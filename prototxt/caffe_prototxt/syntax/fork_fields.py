"""Forks' fields that the schema reads, so that a definition parses, but that caffe-py does not implement."""

from collections.abc import Iterator

from google.protobuf.message import Message

_FIRST_NUMBER = 2000  # caffe.proto numbers all such fields from here on.


def unimplemented_fields(message: Message) -> Iterator[str]:
    """The paths of such fields in a layer, a solver or one of their blocks, unless they have their defaults."""
    for field, value in message.ListFields():
        if field.number >= _FIRST_NUMBER:
            if value != field.default_value:
                yield field.name
        elif isinstance(value, Message):
            yield from (f"{field.name}.{name}" for name in unimplemented_fields(value))
