"""Older syntaxes, rewritten once at the door so that nothing else knows of them."""

from google.protobuf.message import Message

from caffe_prototxt.errors import require
from caffe_prototxt.schema import LayerParameter, NetParameter, V1LayerParameter
from caffe_prototxt.syntax.upgrade_v0 import from_v0

# Every other V1 type is its enum name in CamelCase.
_IRREGULAR_TYPES = {
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# V1's parallel lists, and the field of ParamSpec that each becomes.
_PARAM_LISTS = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def upgrade_net(net: NetParameter) -> None:
    require(not (net.layer and net.layers), "the net mixes 'layer' with the older 'layers'; use one of them")
    net.layer.extend(_from_v1(old) for old in from_v0(net.layers))
    net.ClearField("layers")
    _gather_inputs(net)
    for layer in net.layer:
        # These once had to be frozen by hand, which many files did only in part.
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0


def _from_v1(old: V1LayerParameter) -> LayerParameter:
    enum_name = V1LayerParameter.LayerType.Name(old.type)
    layer = LayerParameter(type=_IRREGULAR_TYPES.get(enum_name, enum_name.title().replace("_", "")))
    for field, value in old.ListFields():
        if field.name in _PARAM_LISTS:
            for index, item in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _PARAM_LISTS[field.name], item)
        elif field.name != "type":
            layer.MergeFrom(LayerParameter(**{field.name: value}))
    for source in (layer.data_param, layer.image_data_param, layer.window_data_param):
        _move_transform(source, layer)
    return layer


def _move_transform(source: Message, layer: LayerParameter) -> None:
    for name in TRANSFORM_FIELDS:
        if source.HasField(name):
            setattr(layer.transform_param, name, getattr(source, name))
            source.ClearField(name)


def _gather_inputs(net: NetParameter) -> None:
    """Turn the top-level inputs into a leading Input layer. Caffe drops them if they have no shapes."""
    if net.input and (net.input_shape or net.input_dim):
        layer = LayerParameter(name="input", type="Input", top=net.input)
        layer.input_param.shape.extend(net.input_shape)
        if not net.input_shape:
            wanted, given = 4 * len(net.input), len(net.input_dim)
            require(given == wanted, f"each input needs four input_dim values: found {given}, not {wanted}")
            for start in range(0, given, 4):
                layer.input_param.shape.add(dim=net.input_dim[start : start + 4])
        net.layer.insert(0, layer)
    for name in ("input", "input_shape", "input_dim"):
        net.ClearField(name)
