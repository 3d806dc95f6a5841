"""Protobuf's text format. Unlike protobuf's own parser, this one records unknown fields and values and reads on."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from google.protobuf import text_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from caffe_prototxt.errors import CaffeError, StrPath
from caffe_prototxt.strings import as_text, unescape
from caffe_prototxt.syntax import hints
from caffe_prototxt.syntax.unsupported import Unsupported, refuse

MAX_NESTING = 32
MAX_LAYERS = 50_000
_MAX_UNKNOWN = 100_000  # findings, after which parsing stops and reports them
_EXCERPT = 50  # characters shown on each side of a mistake

# Skips comments and whitespace (with byte order marks and DOS's Ctrl-Z), then takes a word, a string or a character.
_TOKEN = re.compile(
    r"""(?:[\s\ufeff\x1a]++|\#.*+)*+ ( [\w.+-]++ | "(?:[^"\\\n]++|\\.)*+" | '(?:[^'\\\n]++|\\.)*+' | .? )""", re.VERBOSE
)
_PATH_FIELD = re.compile(r"source|.*(file|file_name|folder|directory)|(train_|test_)?net|snapshot_prefix|weights")
# "data\train" and "data\2017" are proper strings, but nobody means the tab or the byte 0o201 in them.
_UNMEANT_ESCAPE = re.compile(r"[\x00-\x1f]|[\uef80-\uef87]\d")
_CLOSING = {"{": "}", "<": ">"}
_LAYER_BLOCKS = ("layer", "layers")
_RULES = ("NetStateRule", "NetState")
_NUMBERS: dict[int, Callable[[str], Any]] = {
    FieldDescriptor.CPPTYPE_INT32: functools.partial(text_format.ParseInteger, is_signed=True),
    FieldDescriptor.CPPTYPE_INT64: functools.partial(text_format.ParseInteger, is_signed=True, is_long=True),
    FieldDescriptor.CPPTYPE_UINT32: text_format.ParseInteger,
    FieldDescriptor.CPPTYPE_UINT64: functools.partial(text_format.ParseInteger, is_long=True),
    FieldDescriptor.CPPTYPE_FLOAT: text_format.ParseFloat,
    FieldDescriptor.CPPTYPE_DOUBLE: text_format.ParseFloat,
    FieldDescriptor.CPPTYPE_BOOL: lambda token: text_format.ParseBool(_in_decimal(token)),
}


class Unknown(NamedTuple):
    finding: Unsupported
    owner: str  # the message type of the enclosing block
    layer: int | None  # the index in the file of the layer that it concerns, or None for the whole net


class Parser:
    def __init__(self, text: str, source: StrPath) -> None:
        self.text, self.source = text, source
        self.unknown: list[Unknown] = []
        self._matches = _TOKEN.finditer(text)
        self._depth = self._layers = 0
        self._layer: int | None = None
        self._counted, self._line, self._line_start = 0, 1, 0
        self._advance()

    def fill(self, message: Message | None, opening: re.Match[str] | None = None) -> None:
        """Read fields to the end of the block or the text. Without a message they are skipped."""
        end = _CLOSING[opening[1]] if opening else ""
        fields = _fields_of(message.DESCRIPTOR) if message is not None else {}
        while (name := self.token) != end:
            at = self.match
            if not name.isidentifier():
                self._fail_for_name(opening)
            self._advance()
            if message is not None and name in fields:
                self._field(message, *fields[name], at)
            else:
                self._unknown_field(message, name, at)
            if self.token in (",", ";"):
                self._advance()

    def _field(self, message: Message, field: FieldDescriptor, repeated: bool, at: re.Match[str]) -> None:
        if not self._accept(":") and field.message_type is None:
            self._fail(hints.wrong_value(field, self.token) if self.token == "{" else self._expected("':'"))
        read = self._scalar if field.message_type is None else self._block
        if not repeated and (self.token == "[" or message.HasField(field.name)):  # A fork may repeat it.
            self._record_unknown(hints.several_values(message.DESCRIPTOR.name, field.name), message, at)
            self._skip_values()
        elif self.token == "[":
            self._list(functools.partial(read, message, field, repeated))
        else:
            read(message, field, repeated)

    def _list(self, read_item: Callable[[], None]) -> None:
        self._advance()
        if self.token != "]":
            read_item()
            while self._accept(","):
                read_item()
        if not self._accept("]"):
            self._fail(self._expected("',' or ']'"))

    def _block(self, message: Message, field: FieldDescriptor, repeated: bool) -> None:
        if self.token not in _CLOSING:
            self._fail(hints.wrong_value(field, self.token))
        inner = getattr(message, field.name).add() if repeated else getattr(message, field.name)
        inner.SetInParent()
        if is_layer := repeated and field.name in _LAYER_BLOCKS:
            if self._layers == MAX_LAYERS:
                self._fail(f"a net may have {MAX_LAYERS:,} layers at most")
            self._layer, self._layers = self._layers, self._layers + 1
        self._inside_braces(inner)
        if is_layer:
            self._layer = None

    def _inside_braces(self, message: Message | None) -> None:
        if self._depth == MAX_NESTING:
            self._fail(f"blocks may nest {MAX_NESTING} deep at most")
        opening = self.match
        self._advance()
        self._depth += 1
        self.fill(message, opening)
        self._depth -= 1
        self._advance()

    def _scalar(self, message: Message, field: FieldDescriptor, repeated: bool) -> None:
        token, at, enum = self.token, self.match, field.enum_type
        if field.cpp_type == FieldDescriptor.CPPTYPE_STRING and _is_string(token):
            value = self._string(field)
        else:
            token = self._word()
            try:
                value = text_format.ParseEnum(field, _in_decimal(token)) if enum else _NUMBERS[field.cpp_type](token)
            except (KeyError, ValueError):
                if enum and (token.isidentifier() or token.isdecimal()):
                    self._record_unknown(hints.unknown_value(field.name, enum, token), message, at)
                    return
                self._fail(hints.wrong_value(field, token), at)
        if repeated:
            getattr(message, field.name).append(value)
        else:
            setattr(message, field.name, value)

    def _string(self, field: FieldDescriptor) -> Any:
        """Strings that follow each other are one."""
        at, pieces = self.match, []
        while _is_string(self.token):
            pieces.append(self.token[1:-1])
            self._advance()
        text = "".join(pieces)
        is_text = field.type == FieldDescriptor.TYPE_STRING
        if is_text and "\\" not in text:
            return text
        try:
            content = b"".join(map(unescape, pieces))
        except ValueError:
            self._fail(hints.BACKSLASH, at)
        if _PATH_FIELD.fullmatch(field.name) and _UNMEANT_ESCAPE.search(as_text(content)):
            self._fail(hints.BACKSLASH, at)
        return as_text(content) if is_text else content

    def _word(self) -> str:
        """Take a name or a number, whose minus sign may stand apart from it."""
        word = "-" * self._accept("-") + self.token
        self._advance()
        return word

    def _unknown_field(self, message: Message | None, name: str, at: re.Match[str]) -> None:
        if message is not None:
            if name in _LAYER_BLOCKS and self._layer is not None:
                self._fail(f"a '}}' is missing before this '{name}'", at)
            self._record_unknown(hints.unknown_field(message.DESCRIPTOR, name), message, at)
        if not self._accept(":") and self.token not in ("{", "<", "["):
            self._fail(self._expected("':' or '{'"))
        self._skip_values()

    def _skip_values(self) -> None:
        if self.token == "[":
            self._list(self._skip_value)
        else:
            self._skip_value()

    def _skip_value(self) -> None:
        if self.token in _CLOSING:
            self._inside_braces(None)
        elif _is_string(self.token):
            while _is_string(self.token):
                self._advance()
        elif re.match(r"[\w.+-]", self.token):
            self._word()
        else:
            self._fail(self._expected("a value"))

    def _advance(self) -> None:
        if match := next(self._matches, None):  # At the end of the text, the token stays empty.
            self.match, self.token = match, match[1]

    def _accept(self, token: str) -> bool:
        if found := self.token == token:
            self._advance()
        return found

    def _expected(self, wanted: str) -> str:
        return hints.unexpected(self.token, wanted)

    def _record_unknown(self, finding: Unsupported, message: Message, at: re.Match[str]) -> None:
        place, excerpt = self._locate(at)
        owner = message.DESCRIPTOR.name
        layer = None if owner in _RULES else self._layer  # A rule matters even if it excludes its layer.
        self.unknown.append(Unknown(finding._replace(place=place, excerpt=excerpt), owner, layer))
        if len(self.unknown) == _MAX_UNKNOWN:
            refuse(each.finding for each in self.unknown)

    def _fail_for_name(self, opening: re.Match[str] | None) -> NoReturn:
        if opening and not self.token:
            self._fail(f"this block lacks its closing '{_CLOSING[opening[1]]}'", opening)
        if not opening and self.token == "}":
            self._fail("this '}' closes nothing")
        if re.fullmatch(r"\d,\d", self.text[self.match.start(1) - 2 : self.match.start(1) + 1]):
            self._fail("write decimals with a point, and several values as [1, 2]")
        self._fail(self._expected("a field's name"))

    def _fail(self, complaint: str, at: re.Match[str] | None = None) -> NoReturn:
        place, excerpt = self._locate(at or self.match)
        raise CaffeError(f"{place}: {complaint}\n{excerpt}") from None

    def _locate(self, at: re.Match[str]) -> tuple[str, str]:
        """file:line:column, and the line with a pointer under it. Line counting resumes from the last call."""
        position = at.start(1) if at[1] else at.start()
        if position < self._counted:
            self._counted, self._line, self._line_start = 0, 1, 0
        self._line += self.text.count("\n", self._counted, position)
        self._line_start = self.text.rfind("\n", self._counted, position) + 1 or self._line_start
        self._counted, start = position, max(self._line_start, position - _EXCERPT)
        line = re.sub(r"\s", " ", self.text[start : position + _EXCERPT].partition("\n")[0]).rstrip()
        place = f"{self.source}:{self._line}:{position - self._line_start + 1}"
        return place, f"  {line}\n  {' ' * (position - start)}^"


@functools.cache
def _fields_of(descriptor: Descriptor) -> dict[str, tuple[FieldDescriptor, bool]]:
    """Each field and whether it is repeated, for which protobuf's versions share no attribute."""
    return {field.name: (field, not field.has_presence) for field in descriptor.fields}


def _in_decimal(token: str) -> str:
    """A bool or an enum may be given as an octal or a hexadecimal number too."""
    return str(text_format.ParseInteger(token)) if token.startswith("0") else token


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'"
