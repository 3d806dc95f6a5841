"""Error messages for mistakes in a prototxt, each with its most likely cause."""

import functools
import re
from collections.abc import Iterable

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from caffe_prototxt.errors import quoted, suggestion
from caffe_prototxt.schema import LayerParameter, V1LayerParameter
from caffe_prototxt.syntax.forks import fork_of
from caffe_prototxt.syntax.unsupported import Unsupported

BACKSLASH = "a backslash starts an escape; write paths with forward slashes"

_MAX_SUGGESTIONS = 3  # the most blocks that are named as the right one for a misplaced field
_OTHER_SYNTAX = {
    LayerParameter.DESCRIPTOR: (V1LayerParameter.DESCRIPTOR, "; it belongs to the older 'layers' blocks"),
    V1LayerParameter.DESCRIPTOR: (LayerParameter.DESCRIPTOR, "; it needs a 'layer' block, not the older 'layers'"),
}
_NEEDS_LAYER = "belongs in a 'layer' block; 'layers' is the older syntax"
_WANTED = {
    FieldDescriptor.CPPTYPE_INT32: "a whole number of 32 bits",
    FieldDescriptor.CPPTYPE_INT64: "a whole number of 64 bits",
    FieldDescriptor.CPPTYPE_UINT32: "a whole number from 0 to 4294967295",
    FieldDescriptor.CPPTYPE_UINT64: "a whole number that is not negative",
    FieldDescriptor.CPPTYPE_BOOL: "true or false",
    FieldDescriptor.CPPTYPE_STRING: "a string in quotes",
    FieldDescriptor.CPPTYPE_ENUM: "a name without quotes",
    FieldDescriptor.CPPTYPE_MESSAGE: "a block in braces",
}


@functools.lru_cache(1024)
def unknown_field(owner: Descriptor, name: str) -> Unsupported:
    fork = fork_of(name, owner.name)
    hint = "" if fork else _placement_hint(owner, name) or suggestion(name, owner.fields_by_name)
    return Unsupported("field", name, f"{owner.name} has no field {quoted(name)}{hint}", fork)


def _placement_hint(owner: Descriptor, name: str) -> str:
    if owner in _OTHER_SYNTAX and name in _OTHER_SYNTAX[owner][0].fields_by_name:
        return _OTHER_SYNTAX[owner][1]
    blocks = [field.name for field in owner.fields if field.message_type and name in field.message_type.fields_by_name]
    if not blocks:
        return ""
    return f"; it belongs inside {' or '.join(blocks) if len(blocks) <= _MAX_SUGGESTIONS else 'one of its blocks'}"


@functools.lru_cache(1024)
def unknown_value(field_name: str, enum: EnumDescriptor, name: str) -> Unsupported:
    if enum is V1LayerParameter.LayerType.DESCRIPTOR:
        return unknown_type(name, enum.values_by_name)
    hint = suggestion(name, enum.values_by_name) or f"; use {', '.join(enum.values_by_name)}"
    return Unsupported("value", name, f"{field_name} has no value {quoted(name)}{hint}")


def several_values(owner: str, name: str) -> Unsupported:
    return Unsupported("value", name, f"{name} is given more than once, and takes one value", fork_of(name, owner))


def unknown_type(name: str, known: Iterable[str]) -> Unsupported:
    fork = fork_of(name)
    complaint = f"unknown layer type {quoted(name)}{'' if fork else suggestion(name, known)}"
    return Unsupported("type", name, complaint if name else "it has no type", fork)


def wrong_value(field: FieldDescriptor, token: str) -> str:
    """For a token that cannot be this field's value."""
    if field.full_name == "caffe.V1LayerParameter.type" and token[:1] in ("'", '"'):
        return f"a quoted type {_NEEDS_LAYER}"
    if field.full_name == "caffe.V1LayerParameter.param" and token == "{":
        return f"param {{ }} {_NEEDS_LAYER}"
    if field.full_name == "caffe.LayerParameter.type" and re.fullmatch(r"[A-Z][A-Z\d_]+", token):
        return "a type without quotes belongs in the older 'layers' block; in 'layer', write it as in \"ReLU\""
    return unexpected(token, f"{_WANTED.get(field.cpp_type, 'a number')} for {field.name}")


def unexpected(token: str, wanted: str) -> str:
    if token in ("“", "”", "‘", "’", "„"):
        return 'strings need straight quotes ("), not typographic ones'
    if token in ('"', "'"):
        return "this string has no closing quote on its line"
    if token == "/":
        return f"expected {wanted}, not '/'; a comment starts with #"
    return f"expected {wanted}, not {quoted(token) if token else 'the end of the file'}"
