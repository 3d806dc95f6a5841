"""Encoding a job as the bytes that a kernel on either device reads: eight for each field, in order."""

import functools
import inspect
import struct
import typing
from collections.abc import Iterator
from typing import Any

from caffe_core.synced_memory import address
from caffe_kernels.jobs import Job


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def leaves(job: Job) -> Iterator[tuple[str, Any, Any]]:
    """The name, the type and the value of each field, with nested tuples flattened."""
    for (name, kind), value in zip(field_types(type(job)).items(), job, strict=True):
        yield from leaves(value) if isinstance(value, tuple) else [(name, kind, value)]


def encode(job: Job) -> bytes:
    return b"".join(_eight_bytes(kind, value) for _, kind, value in leaves(job))


def _eight_bytes(kind: Any, value: Any) -> bytes:
    if kind is float:
        return struct.pack("<f4x", value)
    if inspect.isclass(kind) and issubclass(kind, int):
        return struct.pack("<q", value)
    return struct.pack("<q", 0 if value is None else address(value))
