"""Our parser against protobuf's own, and on damaged text."""

import contextlib
import re

import pytest
from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.nets import parse_net, read_net
from caffe_prototxt.schema import LayerParameter, NetParameter, SolverParameter
from caffe_prototxt.syntax import parser, text
from caffe_prototxt.syntax.text import parse_text
from caffe_prototxt.syntax.unsupported import require_understood
from tests.support import ROOT

LENET = (ROOT / "examples" / "lenet.prototxt").read_text()
VALUES = {
    FieldDescriptor.TYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    FieldDescriptor.TYPE_INT64: st.integers(-(2**63), 2**63 - 1),
    FieldDescriptor.TYPE_UINT32: st.integers(0, 2**32 - 1),
    FieldDescriptor.TYPE_FLOAT: st.floats(width=32, allow_nan=False),
    FieldDescriptor.TYPE_DOUBLE: st.floats(allow_nan=False),
    FieldDescriptor.TYPE_BOOL: st.booleans(),
    FieldDescriptor.TYPE_STRING: st.text(st.characters(codec="utf-8", min_codepoint=32), max_size=8),
    FieldDescriptor.TYPE_BYTES: st.binary(max_size=8),
}
PIECES = [*"{}[]<>:,;\"'\\#-. \n", "layer", "layers", "name", "type", "1e9", "0x", "é", "\0", "dim", "phase", "input"]


def fields_for(draw, descriptor):
    values = {}
    for field in draw(st.lists(st.sampled_from(list(descriptor.fields)), max_size=4)) if descriptor.fields else ():

        def one(field=field):
            if field.message_type:
                return fields_for(draw, field.message_type)
            return draw(
                st.sampled_from(list(field.enum_type.values_by_number)) if field.enum_type else VALUES[field.type]
            )

        values[field.name] = one() if field.has_presence else [one(), one()]
    return values


@settings(max_examples=150)
@given(st.data(), st.sampled_from([LayerParameter, NetParameter, SolverParameter]), st.tuples(*[st.booleans()] * 4))
def test_whatever_protobuf_prints_is_read_back(data, kind, style):
    message = kind(**fields_for(data.draw, kind.DESCRIPTOR))
    options = dict(
        zip(["as_one_line", "pointy_brackets", "use_short_repeated_primitives", "as_utf8"], style, strict=True)
    )
    assert parse_text(text_format.MessageToString(message, **options), kind(), "text") == message


@pytest.mark.parametrize(
    "content",
    [
        "name: 'a' \"b\" # c\n 'd\\x41\\101\\n\\'\\0012'; top: ['x', 'y'], top: [] loss_weight: [1f, -.5, 1.e-5, -inf]",
        "param: [{lr_mult: 1}, <name: '#'>] propagate_down: [t, False, 1] phase: 1 concat_param: { axis: -0x1F }",
        "pooling_param{pad:010}name:'\\u00e9\\303\\251'",
    ],
)
def test_rare_spellings_mean_what_they_do_to_protobuf(content):
    assert parse_text(content, LayerParameter(), "text") == text_format.Parse(content, LayerParameter())


@pytest.mark.parametrize(
    ("content", "as_caffe_prints_it"),
    [
        (
            "loss_weight: [- 1, -\n.5, - # c\n inf] concat_param { axis: - 0X1f }",
            "loss_weight: [-1, -0.5, -inf] concat_param { axis: -31 }",
        ),
        ("propagate_down: [0x1, 0x0, 01, 00] phase: 01", "propagate_down: [true, false, true, false] phase: TEST"),
        (
            r"top: ['\?', '\501', '\x414', '\\u0041', '\ud83d\ude00']",
            r"top: ['?', 'A', 'A4', '\\u0041', '\360\237\230\200']",
        ),
    ],
)
def test_spellings_that_only_the_cpp_parser_reads(content, as_caffe_prints_it):
    assert parse_text(content, LayerParameter(), "text") == text_format.Parse(as_caffe_prints_it, LayerParameter())


@st.composite
def damaged(draw):
    content = LENET
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(st.sampled_from(["", *PIECES])) + content[start + draw(st.integers(0, 9)) :]
    return content


@settings(max_examples=300)
@given(damaged() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_damaged_text_gives_protobufs_result_or_an_error_with_its_place(content):
    try:
        found = parse_text(content, NetParameter(), "file")
    except CaffeError as error:
        assert str(error).startswith("file:") and "file:" in str(error)[:200]
    else:
        for_python = re.sub(r"(?<=[:\s])-\s+", "-", content)  # Only the C++ parser lets a sign stand apart.
        assert found == text_format.Parse(for_python, NetParameter())
    with contextlib.suppress(CaffeError):
        assert parse_net(content).layer


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('layer {\n name: "a"\nlayer { }', ":3:1: a '}' is missing before this 'layer'"),
        ("layer { } }", ":1:11: this '}' closes nothing"),
        ("// note\nlayer { }", ":1:1: .* a comment starts with #"),
        ("layer { name = 'a' }", ":1:14: expected ':', not '='"),
        ("layer { name: 'a }\n", ":1:15: this string has no closing quote"),
        ("layer { name: a }", "expected a string in quotes for name, not 'a'"),
        ("layer { phase: 'TEST' }", "expected a name without quotes for phase"),
        ("layer { phase: Test }", ":1:16: phase has no value 'Test'; did you mean 'TEST'"),
        ("layer { loss_weight: 0,5 }", "write decimals with a point"),
        ("layer { pooling_param { pad: -1 } }", ":1:30: expected a whole number from 0 to 4294967295 for pad"),
        ("layer { pooling_param: 1 }", "expected a block in braces"),
        (
            "layer { pooling_param { stride: [1, 2] pad: 0 pad: 1 } }",
            "(?s)U-Net.*stride is given more.*pad is given more",
        ),
        ("layer { top: ['a' }", "expected ',' or ']'"),
        ("layer { name:", "not the end of the file"),
        ("layer { dropout_ratio: 0.5 }", "it belongs inside dropout_param"),
        ("layer { type: RELU }", "belongs in the older 'layers' block"),
        ("layer { blobs_lr: 1 }", "belongs to the older 'layers' blocks"),
        ("layers { param { lr_mult: 1 } }", "belongs in a 'layer' block"),
        ("layers { scale_param { } }", "needs a 'layer' block"),
        ("layers { type: RELUU }", ":1:16: unknown layer type 'RELUU'; did you mean 'RELU'"),
        ("layer { foo: - 1 }", "has no field 'foo'"),
        ("layr { }", ":1:1: .*did you mean 'layer'"),
        ("layer { data_param { source: 'C:\\data\\mnist' } }", ":1:30: .*forward slashes"),
        ("layer { data_param { source: 'data\\train' } }", ":1:30: .*forward slashes"),
        ("layer { data_param { source: 'data\\2017' } }", ":1:30: .*forward slashes"),
        ("layer { " + "a { " * 5000, "nest 32 deep at most"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_at_its_place(content, complaint):
    with pytest.raises(CaffeError, match=complaint):
        require_understood(parse_net(content))


def test_the_pointer_stands_under_the_mistake():
    with pytest.raises(CaffeError) as caught:
        parse_net("layer { foo: 1 }\r\n\tlayer {\ttop: 5 }\r\n")
    assert str(caught.value).split("\n")[1:] == ["   layer { top: 5 }", "                ^"]


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    assert len(parse_net("layer{}" * parser.MAX_LAYERS).layer) == 50_000
    with pytest.raises(CaffeError, match="50,000 layers at most"):
        parse_net("layer{}" * (parser.MAX_LAYERS + 1))
    (tmp_path / "binary").write_bytes(NetParameter(layer=[{}]).SerializeToString() * (parser.MAX_LAYERS + 1))
    with pytest.raises(CaffeError, match="50,000 layers at most"):
        read_net(tmp_path / "binary")
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 1 << 20)
    (tmp_path / "long").write_text(LENET + " " * (1 << 20))
    with pytest.raises(CaffeError, match="1 MiB at most"):
        read_net(tmp_path / "long")
