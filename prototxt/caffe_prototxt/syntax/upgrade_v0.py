"""Caffe's first syntax, in which one flat `layer` block inside `layers` held every type's fields."""

from collections.abc import Iterable, Iterator

from caffe_prototxt.errors import CaffeError, require, suggestion
from caffe_prototxt.schema import V0LayerParameter, V1LayerParameter

# Every other type is its V1 name in lower case.
_V1_TYPES = {"conv": "CONVOLUTION", "images": "IMAGE_DATA", "innerproduct": "INNER_PRODUCT", "pool": "POOLING"}
_TRANSFORM_FIELDS = {"scale": "scale", "meanfile": "mean_file", "cropsize": "crop_size", "mirror": "mirror"}
_RENAMED_FIELDS = {
    "biasterm": "bias_term",
    "kernelsize": "kernel_size",
    "batchsize": "batch_size",
    "shuffle_images": "shuffle",
}


def from_v0(layers: Iterable[V1LayerParameter]) -> Iterator[V1LayerParameter]:
    """The layers in V1 syntax. A padding layer becomes the `pad` of whatever reads it."""
    paddings: dict[str, V1LayerParameter] = {}
    for outer in layers:
        old, bottoms = outer.layer, list(outer.bottom)
        if padding := next((paddings[name] for name in bottoms if name in paddings), None):
            fits = old.type in ("conv", "pool") and len(bottoms) == 1
            require(fits, f"layer '{old.name}': only a convolution or a pooling can follow a padding layer")
            old.pad, bottoms = padding.layer.pad, list(padding.bottom)
        for name in outer.top:
            paddings.pop(name, None)
        if old.type == "padding":
            require(len(outer.top) == len(bottoms) == 1, f"layer '{old.name}': padding takes one bottom and one top")
            paddings[outer.top[0]] = outer
        elif outer.HasField("layer"):
            yield _unflattened(old, V1LayerParameter(bottom=bottoms, top=outer.top))
        else:
            yield outer


def _unflattened(old: V0LayerParameter, layer: V1LayerParameter) -> V1LayerParameter:
    type_name = _V1_TYPES.get(old.type, old.type.upper())
    if type_name not in V1LayerParameter.LayerType.DESCRIPTOR.values_by_name:
        raise CaffeError(f"layer '{old.name}': unknown layer type '{old.type}'{suggestion(old.type, _V1_TYPES)}")
    layer.type = V1LayerParameter.LayerType.Value(type_name)
    block = getattr(layer, "convolution_param" if old.type == "im2col" else f"{type_name.lower()}_param", None)
    for field, value in old.ListFields():
        name = _RENAMED_FIELDS.get(field.name, field.name.removeprefix("det_"))
        if name in ("name", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param"):
            layer.MergeFrom(V1LayerParameter(**{name: value}))
        elif name in _TRANSFORM_FIELDS:
            setattr(layer.transform_param, _TRANSFORM_FIELDS[name], value)
        elif block is not None and name != "type" and hasattr(block, name):  # Caffe drops another type's fields.
            block.MergeFrom(type(block)(**{name: [value] if hasattr(getattr(block, name), "append") else value}))
    return layer
