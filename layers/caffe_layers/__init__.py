"""What each layer means: its shapes, its cost, and forward and backward over NumPy or CuPy alike."""

import importlib
import pkgutil

from caffe_layers.layer import MANY, Case, Layer, around_axis, require_same_shapes, shapes_text, warn_once
from caffe_layers.registry import LAYER_TYPES, layer_class, register

__all__ = ["LAYER_TYPES", "MANY", "Case", "Layer", "layer_class", "register"]
__all__ += ["around_axis", "require_same_shapes", "shapes_text", "warn_once"]

# Each layer registers itself, so adding its file is all that it takes.
for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
