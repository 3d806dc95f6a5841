"""Layer classes by the type names that prototxt files use."""

from typing import TypeVar

from caffe_layers.layer import Layer
from caffe_prototxt.errors import CaffeError, suggestion

L = TypeVar("L", bound=type[Layer])

LAYER_TYPES: dict[str, type[Layer]] = {}


def register(layer: L) -> L:
    """Make a layer available under its class's name."""
    LAYER_TYPES[layer.__name__] = layer
    return layer


def layer_class(type_name: str) -> type[Layer]:
    if type_name not in LAYER_TYPES:
        raise CaffeError(f"unknown layer type '{type_name}'{suggestion(type_name, LAYER_TYPES)}")
    return LAYER_TYPES[type_name]
