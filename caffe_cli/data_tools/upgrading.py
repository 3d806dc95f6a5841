"""A net, its weights or a solver, written again in the current syntax."""

from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from caffe_prototxt.errors import CaffeError, located, require
from caffe_prototxt.file_types import HEAD_BYTES, is_binary, refuse_wrong_file_type
from caffe_prototxt.nets import parse_net
from caffe_prototxt.schema import NetParameter, SolverParameter
from caffe_prototxt.solvers import parse_solver
from caffe_prototxt.strings import as_bytes
from caffe_prototxt.syntax.text import decode_text, parse_known
from caffe_prototxt.syntax.unsupported import require_understood
from caffe_prototxt.syntax.upgrade import upgrade_net


def upgraded(path: str) -> tuple[str, bytes]:
    """What the file is, and its new content. Text stays text, and binary stays binary."""
    with located(path), Path(path).open("rb") as file:
        refuse_wrong_file_type(head := file.peek(HEAD_BYTES))
        if is_binary(head):
            return "binary net", _binary(file.read())
        text = decode_text(file)
        parse_known(text, solver := SolverParameter(), path)
        if any(field.name not in NetParameter.DESCRIPTOR.fields_by_name for field, _ in solver.ListFields()):
            return "solver", as_bytes(text_format.MessageToString(parse_solver(text, path), as_utf8=True))
        require_understood(net := parse_net(text, path))
        return "net", as_bytes(text_format.MessageToString(net, as_utf8=True))


def _binary(content: bytes) -> bytes:
    try:
        net = NetParameter.FromString(content)
    except DecodeError:
        raise CaffeError("this is neither text nor a whole binary net") from None
    require(net.layer or net.layers, "it holds no layers")
    if net.layers:  # Upgrading rewrites V1 layers, which would drop any fields that are not in our schema.
        size = net.ByteSize()
        net.DiscardUnknownFields()
        require(net.ByteSize() == size, "its old layers have a fork's fields, which upgrading would lose")
    upgrade_net(net)
    return net.SerializePartialToString()
