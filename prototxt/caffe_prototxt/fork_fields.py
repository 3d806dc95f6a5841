"""Forks' fields that the schema reads, so that a definition parses, but that code must obey or refuse."""

from collections.abc import Container, Iterator

from google.protobuf.message import Message

from caffe_prototxt.errors import require
from caffe_prototxt.schema import NetParameter, Type

_FIRST_NUMBER = 2000
_PRECISION_FIELDS = ("forward_type", "backward_type", "forward_math", "backward_math")


def unobeyed(message: Message, obeyed: Container[str] = ()) -> Iterator[str]:
    """The paths of such fields in a layer, a solver or one of their blocks, unless they have their defaults."""
    for field, value in message.ListFields():
        if field.number >= _FIRST_NUMBER:
            if field.name not in obeyed and value != field.default_value:
                yield field.name
        elif isinstance(value, Message):
            yield from (f"{field.name}.{name}" for name in unobeyed(value, obeyed))


def refuse_unobeyed(message: Message, obeyed: Container[str] = ()) -> None:
    names = ", ".join(unobeyed(message, obeyed))
    require(not names, f"these fields of a fork would change the results, and are not supported: {names}")


def named_precisions(net: NetParameter) -> list[str]:
    """The number types that NVCaffe's fields ask for, such as FLOAT16. They never choose the precision."""
    places = [(net, "default_"), *((layer, "") for layer in net.layer)]
    fields = ((message, prefix + name) for message, prefix in places for name in _PRECISION_FIELDS)
    return sorted({Type.Name(getattr(message, name)) for message, name in fields if message.HasField(name)})
