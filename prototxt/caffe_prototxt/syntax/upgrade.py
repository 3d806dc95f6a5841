"""Upgrading Caffe's older syntaxes as a net is read, so that no other code has to know them."""

from google.protobuf.message import Message

from caffe_prototxt.errors import require
from caffe_prototxt.schema import LayerParameter, NetParameter, V1LayerParameter
from caffe_prototxt.syntax.upgrade_v0 import from_v0

# A V1 type is its enum name in CamelCase, except for these.
_IRREGULAR_TYPES = {name.upper(): name for name in ("AbsVal", "ArgMax", "BNLL", "Im2col", "LRN", "MVN", "ReLU", "TanH")}
_IRREGULAR_TYPES |= {"HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output", "SOFTMAX_LOSS": "SoftmaxWithLoss"}
# V1's parallel lists, and the field of ParamSpec that each becomes.
_PARAM_LISTS = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def upgrade_net(net: NetParameter) -> None:
    require(not (net.layer and net.layers), "the net mixes 'layer' with the older 'layers'; use one of them")
    net.layer.extend(_from_v1(old) for old in from_v0(net.layers))
    net.ClearField("layers")
    _gather_inputs(net)
    for layer in net.layer:
        # Old BatchNorm layers had to freeze their statistics with param blocks, which many files did only in part.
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
    sources: list[Message] = [layer.data_param, layer.image_data_param, layer.window_data_param]
    for source in sources:
        for name in filter(source.HasField, TRANSFORM_FIELDS):  # These have moved to transform_param.
            setattr(layer.transform_param, name, getattr(source, name))
            source.ClearField(name)
    return layer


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
