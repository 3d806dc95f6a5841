"""Net definitions, from a file to a NetParameter in the current syntax."""

import re
from pathlib import Path

from google.protobuf.message import DecodeError

from caffe_prototxt.errors import CaffeError, StrPath, located, require
from caffe_prototxt.schema import NetParameter
from caffe_prototxt.text import decode_text, parse_text
from caffe_prototxt.upgrade import upgrade_net
from caffe_prototxt.wire import MAX_MESSAGE_BYTES

_NEVER_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x19]")

# What people pass by mistake, by a pattern that no net's text has.
_OTHER_FILES = {
    r"(?i)\A\s*<(!doctype|html)": "this is an HTML page, not a net; download the raw file",
    r"\Aversion https://git-lfs": "this is a Git LFS pointer, not a net; run 'git lfs pull'",
    r"(?m)^[ \t]*(base_lr|lr_policy|max_iter)\s*:": "this is a solver, not a net; pass the net that it names",
}


def read_net(path: StrPath) -> NetParameter:
    """From text, or from the binary form that Caffe's upgrade tools write."""
    with located(path), Path(path).open("rb") as file:
        if _NEVER_IN_TEXT.search(file.peek()):
            return _upgraded(_parse_binary(file.read(MAX_MESSAGE_BYTES), Path(path)))
        text = decode_text(file)
    return parse_net(text, path)


def parse_net(text: str, source: StrPath = "<text>") -> NetParameter:
    try:
        net = parse_text(text, NetParameter(), source)
    except CaffeError:
        with located(source):
            for pattern, complaint in _OTHER_FILES.items():
                require(not re.search(pattern, text), complaint)
        raise
    with located(source):
        return _upgraded(net)


def _parse_binary(content: bytes, path: Path) -> NetParameter:
    require(path.suffix not in (".caffemodel", ".h5"), "these are weights; give them beside a model, not in its place")
    try:
        return NetParameter.FromString(content)
    except DecodeError:
        raise CaffeError("this is neither UTF-8 text nor a whole binary net") from None


def _upgraded(net: NetParameter) -> NetParameter:
    upgrade_net(net)
    require(net.layer, "the net is empty: it has no layers")
    return net
