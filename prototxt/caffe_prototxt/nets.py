"""Net definitions, from a file to a NetParameter in the current syntax."""

import re
from pathlib import Path

from google.protobuf import text_format

from caffe_prototxt.errors import CaffeError, StrPath, located, require
from caffe_prototxt.schema import NetParameter
from caffe_prototxt.text import parse_text, read_text
from caffe_prototxt.upgrade import upgrade_net

# What people pass by mistake, by a pattern that no net's text has.
_OTHER_FILES = {
    r"\x00": "this is not UTF-8 text; weights (.caffemodel) go beside a model, not in its place",
    r"(?i)\A\s*<(!doctype|html)": "this is an HTML page, not a net; download the raw file",
    r"\Aversion https://git-lfs": "this is a Git LFS pointer, not a net; run 'git lfs pull'",
    r"(?m)^[ \t]*(base_lr|lr_policy|max_iter)\s*:": "this is a solver, not a net; pass the net that it names",
}


def read_net(path: StrPath) -> NetParameter:
    return parse_net(read_text(path), Path(path))


def parse_net(text: str, source: StrPath = "<text>") -> NetParameter:
    try:
        net = parse_text(text, NetParameter(), source)
    except CaffeError:
        with located(source):
            for pattern, complaint in _OTHER_FILES.items():
                require(not re.search(pattern, text), complaint)
        raise
    with located(source):
        upgrade_net(net)
        require(net.layer, "the net is empty: it has no layers")
    return net


def net_text(net: NetParameter) -> str:
    return text_format.MessageToString(net)
