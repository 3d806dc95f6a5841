"""Net definitions, from a file to a NetParameter in the current syntax."""

from pathlib import Path

from google.protobuf.message import DecodeError, Message

from caffe_prototxt.errors import CaffeError, StrPath, located, require
from caffe_prototxt.file_types import HEAD_BYTES, is_binary, refuse_wrong_file_type
from caffe_prototxt.schema import LayerParameter, NetParameter
from caffe_prototxt.strings import as_path, as_text
from caffe_prototxt.syntax.parser import MAX_LAYERS
from caffe_prototxt.syntax.text import decode_text, parse_known
from caffe_prototxt.syntax.unsupported import attach, refuse
from caffe_prototxt.syntax.upgrade import upgrade_net
from caffe_prototxt.wire import mapped

_ONLY_IN_SOLVERS = {"base_lr", "lr_policy", "max_iter", "net", "net_param", "train_net", "train_net_param"}
_UNREADABLE = "this is neither UTF-8 text nor a whole binary net"
_BINARY_FILES = {
    ".caffemodel": "these are weights; give them beside a model, not in its place",
    ".h5": "this is an HDF5 file; give weights beside a model, not in its place",
    ".solverstate": "this is a solver's snapshot, not a net",
    ".binaryproto": "this is a mean, not a net",
    ".onnx": "this is an ONNX model, not one of Caffe's",
}


def read_net(path: StrPath) -> NetParameter:
    """From text, or from the binary form that Caffe's upgrade tools write. See `parse_net` for unknown fields."""
    with located(path), Path(as_path(path)).open("rb") as file:
        refuse_wrong_file_type(head := file.peek(HEAD_BYTES))
        if is_binary(head):
            return upgraded(_read_binary(Path(path)))
        text = decode_text(file)
    return parse_net(text, path)


def parse_net(text: str, source: StrPath = "<text>") -> NetParameter:
    """Unknown fields and values stay attached to the net, for `build_graph` or `require_understood` to refuse."""
    net = NetParameter()
    with located(source):
        unknown = parse_known(text, net, source)
        top_level = {each.finding.name for each in unknown if each.owner == net.DESCRIPTOR.name}
        require(top_level.isdisjoint(_ONLY_IN_SOLVERS), "this is a solver, not a net; pass the net that it names")
        # Upgrading may prepend an Input layer, so the file's layers are indexed from the end. It also removes V0's
        # padding layers, so V0's findings are attached to the whole net.
        count = 0 if any(old.HasField("layer") for old in net.layers) else len(net.layer) + len(net.layers)
        try:
            upgraded(net)
        except CaffeError:
            refuse(each.finding for each in unknown)  # Unknown fields are the likelier cause.
            raise
    for finding, _, index in unknown:
        attach(finding, net if index is None or not count else net.layer[index - count])
    return net


def _read_binary(path: Path) -> NetParameter:
    require(path.suffix not in _BINARY_FILES, _BINARY_FILES.get(path.suffix, ""))
    try:
        net = NetParameter.FromString(bytes(mapped(path)))
    except (DecodeError, UnicodeDecodeError):
        raise CaffeError(_UNREADABLE) from None
    require(len(net.layer) + len(net.layers) <= MAX_LAYERS, f"a net may have {MAX_LAYERS:,} layers at most")
    _decode_strings(net)
    size = net.ByteSize()
    net.DiscardUnknownFields()
    require(net.ByteSize() == size, "this binary file has fields that Caffe's nets lack; give a fork's net as text")
    return net


def _decode_strings(message: Message) -> None:
    """Convert, in place, the strings that protobuf returns as bytes because they are not UTF-8."""
    for field, value in message.ListFields():
        values = [value] if field.has_presence else value
        if field.message_type:
            for inner in values:
                _decode_strings(inner)
        elif field.type == field.TYPE_STRING:
            texts = [each if isinstance(each, str) else as_text(each) for each in values]
            if field.has_presence:
                setattr(message, field.name, *texts)
            else:
                value[:] = texts


def upgraded(net: NetParameter) -> NetParameter:
    shapeless = [] if net.input_shape or net.input_dim else list(net.input)
    upgrade_net(net)
    require(net.layer, "the net is empty: it has no layers")
    # Caffe drops inputs that have no shapes. Those that are needed stay, so that they can be given one.
    read = {name for layer in net.layer for name in layer.bottom}
    made = {name for layer in net.layer for name in set(layer.top).difference(layer.bottom)}
    if needed := [name for name in shapeless if name in read and name not in made]:
        net.layer.insert(0, LayerParameter(name="input", type="Input", top=needed))
    return net
