"""Applying --shape and --batch-size to a net's data layers, and replacing those whose data is missing with Inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from caffe.graph.support import unsupported_in
from caffe_cli.nets.lone_layer import input_layer
from caffe_cli.options import NamedShape
from caffe_core import Shape
from caffe_layers import LAYER_TYPES, Layer
from caffe_layers.data.source import Source
from caffe_prototxt.errors import located, suggestion
from caffe_prototxt.schema import LayerParameter
from caffe_prototxt.strings import as_path

_UNSUPPORTED = {
    "type": "its type is not supported",
    "module": "its module is missing",
    "field": "it has fields that are not supported",
    "value": "it has values that are not supported",
}
_SHAPED_BY_DEFINITION = ("ImageData", "WindowData")  # If their parameters give a shape, their files cannot change it.


class StandIn(NamedTuple):
    layer: Layer  # the one that was replaced, never set up
    reason: str | None  # None if it was replaced only so that `inspect` need not open its files


class Inputs:
    """Rewrites the layers without bottoms. Errors collect in `problems`, to be reported after unsupported features."""

    def __init__(
        self, layers: Sequence[LayerParameter], shapes: Sequence[NamedShape], batch_size: int | None, shapes_only: bool
    ) -> None:
        self.batch_size, self.shapes_only = batch_size, shapes_only
        self.stand_ins: list[StandIn] = []
        self.problems: list[str] = []
        inputs = [top for layer in layers if not layer.bottom for top in layer.top]
        unnamed = [shape for name, shape in shapes if name is None]  # They go to the net's first blobs, in order.
        self.given = dict(zip(inputs, unnamed, strict=False)) | {name: shape for name, shape in shapes if name}
        if len(unnamed) > len(inputs):
            self.problems.append(f"there are more --shape options than inputs, which are {inputs}")
        for name in self.given:
            if name not in inputs:
                hint = suggestion(name, inputs) or f"; these are: {inputs}"
                self.problems.append(f"--shape names '{name}', which is not an input{hint}")

    def reshaped(self, spec: LayerParameter) -> LayerParameter:
        """The layer's definition, or that of an Input in its place."""
        if spec.bottom or not spec.top:
            return spec
        layer = LAYER_TYPES.get(spec.type, Layer)(spec)
        with located(str(layer)):
            spec = self._replacement(layer) or spec
            if self.batch_size and spec.type in LAYER_TYPES:
                LAYER_TYPES[spec.type].set_batch_size(spec, self.batch_size)
        return spec

    def _replacement(self, layer: Layer) -> LayerParameter | None:
        spec, given = layer.spec, [self.given.get(top) for top in layer.spec.top]
        unsupported = next((_UNSUPPORTED[each.kind] for each in unsupported_in(spec)), None)
        reason = unsupported or _missing(layer) or ("--shape was given" if any(given) else None)
        if not reason and not (self.shapes_only and layer.type in _SHAPED_BY_DEFINITION and all(layer.likely_shapes())):
            return None
        # An unsupported field could change the first top's shape, so that shape is not guessed. The others follow it.
        shapes = given if all(given) or (unsupported and not given[0]) else _completed(layer, given)
        if wanted := [f"--shape {top}=..." for top, shape in zip(spec.top, shapes, strict=True) if shape is None]:
            if not unsupported or isinstance(layer, Source) or layer.type == "Python" or layer.type not in LAYER_TYPES:
                advice = f"to run on synthetic data, give {' '.join(wanted)} (such as 64x3x224x224)"
                self.problems.append(f"{layer}: {reason}; {advice}")
            return None
        if layer.type != "Input":
            self.stand_ins.append(StandIn(layer, reason))
        return input_layer(spec.name, spec.top, [shape or () for shape in shapes])


def _missing(layer: Layer) -> str | None:
    """What the layer is missing, if anything: an Input's shape, or a data layer's source."""
    if layer.type == "Input" and not layer.spec.input_param.shape:
        return "the shape is missing"
    source = layer.source_param.source if isinstance(layer, Source) else ""
    return f"{source} is missing" if source and not Path(as_path(source)).exists() else None


def _completed(layer: Layer, given: Sequence[Shape | None]) -> list[Shape | None]:
    """The tops' shapes: those given, and for the rest what the layer's parameters imply."""
    if isinstance(layer, Source) and given[0]:
        layer.set_batch_size(layer.spec, given[0][0])
    likely = [*layer.likely_shapes(), *[None] * len(given)]  # The layer may list too many or too few tops.
    return [new or old for new, old in zip(given, likely, strict=False)]
