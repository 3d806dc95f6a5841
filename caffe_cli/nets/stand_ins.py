"""The layers that start a net: giving them the shapes asked for, or an Input in place of data that is not at hand."""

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

_LACKS = {
    "type": "its type is not supported",
    "module": "its module is missing",
    "field": "it has fields that are not supported",
    "value": "it has values that are not supported",
}
_SHAPED_BY_DEFINITION = ("ImageData", "WindowData")  # If they imply a shape at all, their files cannot change it.


class StandIn(NamedTuple):
    layer: Layer  # the one that was replaced, never set up
    reason: str | None  # None where it is only to leave its files unopened


class Inputs:
    """What is wrong with the shapes is kept in `problems`, so that all that is unsupported can be told first."""

    def __init__(
        self, layers: Sequence[LayerParameter], shapes: Sequence[NamedShape], batch_size: int | None, shapes_only: bool
    ) -> None:
        self.batch_size, self.shapes_only = batch_size, shapes_only
        self.stand_ins: list[StandIn] = []
        self.problems: list[str] = []
        starts = [top for layer in layers if not layer.bottom for top in layer.top]
        unnamed = [shape for name, shape in shapes if name is None]  # They go to the net's first blobs, in order.
        self.given = dict(zip(starts, unnamed, strict=False)) | {name: shape for name, shape in shapes if name}
        if len(unnamed) > len(starts):
            self.problems.append(f"there are more --shape options than inputs, which are {starts}")
        for name in self.given:
            if name not in starts:
                hint = suggestion(name, starts) or f"; these are: {starts}"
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
        lack = next((_LACKS[each.kind] for each in unsupported_in(spec)), None)
        reason = lack or _absence(layer) or ("--shape was given" if any(given) else None)
        if not reason and not (self.shapes_only and layer.type in _SHAPED_BY_DEFINITION and all(layer.likely_shapes())):
            return None
        # What we do not know of a layer may bear on its first top's shape. Its labels only follow the batch.
        shapes = given if all(given) or (lack and not given[0]) else _completed(layer, given)
        if wanted := [f"--shape {top}=..." for top, shape in zip(spec.top, shapes, strict=True) if shape is None]:
            if not lack or isinstance(layer, Source) or layer.type == "Python" or layer.type not in LAYER_TYPES:
                advice = f"to run on synthetic data, give {' '.join(wanted)} (such as 64x3x224x224)"
                self.problems.append(f"{layer}: {reason}; {advice}")
            return None
        if layer.type != "Input":
            self.stand_ins.append(StandIn(layer, reason))
        return input_layer(spec.name, spec.top, [shape or () for shape in shapes])


def _absence(layer: Layer) -> str | None:
    if layer.type == "Input" and not layer.spec.input_param.shape:
        return "the shape is missing"
    source = layer.source_param.source if isinstance(layer, Source) else ""
    return f"{source} is missing" if source and not Path(as_path(source)).exists() else None


def _completed(layer: Layer, given: Sequence[Shape | None]) -> list[Shape | None]:
    if isinstance(layer, Source) and given[0]:
        layer.set_batch_size(layer.spec, given[0][0])
    likely = [*layer.likely_shapes(), *[None] * len(given)]  # It may have more or fewer tops than it should.
    return [new or old for new, old in zip(given, likely, strict=False)]
