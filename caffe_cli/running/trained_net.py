"""The part of a net that makes the wanted blobs, with Inputs in place of its data layers, and all of its weights."""

from collections.abc import Collection, Mapping, Sequence

from caffe import TEST, Gradients, Net
from caffe.graph import Graph
from caffe.graph.rules import filter_layers, require_bottoms_included
from caffe.graph.support import require_support
from caffe.net import with_state
from caffe.weights import fixed_layers, layers_without_weights, warn_fixed_layers
from caffe_cli.nets.lone_layer import input_layer, matching
from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_core import Shape
from caffe_layers import LAYER_TYPES, Layer
from caffe_layers.data.input import Input
from caffe_layers.data.memory_data import MemoryData
from caffe_layers.data.source import Source
from caffe_prototxt.errors import CaffeError, located, require, some_names
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import LayerParameter, TransformationParameter
from caffe_prototxt.weights import read_weights

_INFERENCE = Gradients(wanted=False)


class Subnet:
    """`wanted` are the names or globs of the blobs to compute, or none for the outputs. `named` come with --input."""

    def __init__(self, request: Request, wanted: Sequence[str], named: Collection[str]) -> None:
        self.request, self.source = request, str(request.model)
        self.definition = with_state(read_net(self.source), TEST, request.level, request.stages)
        self.shapes: dict[str, Shape | None] = {}  # of the inputs
        self.transforms: dict[str, TransformationParameter] = {}
        self.unread: list[str] = []  # inputs that the wanted blobs do not depend on
        with located(self.source):
            layers = filter_layers(self.definition)
            require_bottoms_included(self.definition, layers)
            fed = [spec for spec in layers if _is_fed(spec, named)]
            self.wanted = matching(wanted, _blobs(layers), "there is no blob") or _outputs(layers)
            require(self.wanted, "the net has no outputs; name some with --blob")
            self.layers, read = _needed([spec for spec in layers if not _is_fed(spec, named)], self.wanted)
            require_support(self.definition, self.layers)
            for spec in fed:
                self._add_inputs(spec, read)
            require(self.shapes, f"{some_names(self.wanted, 5)} depends on no input")
            self._override_shapes()

    def model(self, shapes: Mapping[str, Shape]) -> Model:
        del self.definition.layer[:]
        self.definition.layer.extend([input_layer("input", list(shapes), list(shapes.values())), *self.layers])
        return Model(self.source, self.definition)

    def _add_inputs(self, spec: LayerParameter, read: Collection[str]) -> None:
        layer = LAYER_TYPES.get(spec.type, Layer)(spec)
        with located(str(layer)):
            shapes = dict(zip(spec.top, layer.likely_shapes(), strict=False))
        for name in spec.top:
            if name in read:
                self.shapes[name], self.transforms[name] = shapes.get(name), spec.transform_param
            else:
                self.unread.append(name)

    def _override_shapes(self) -> None:
        in_order = iter(list(self.shapes))
        for given, shape in self.request.shapes:
            name = given or next(in_order, "")
            require(name in self.shapes, f"--shape is for the inputs, which are {some_names(list(self.shapes), 10)}")
            self.shapes[name] = shape


def _is_fed(spec: LayerParameter, named: Collection[str]) -> bool:
    takes_data = issubclass(LAYER_TYPES.get(spec.type, Layer), Input | Source | MemoryData)
    return not spec.bottom and (takes_data or any(top in named for top in spec.top))


def _blobs(layers: Sequence[LayerParameter]) -> list[str]:
    """In the order in which they get their final values, which for an in-place blob is at its last layer."""
    return list(dict.fromkeys(top for spec in reversed(layers) for top in reversed(spec.top)))[::-1]


def _outputs(layers: Sequence[LayerParameter]) -> list[str]:
    """What is computed and never read, in the order of the file."""
    unread: dict[str, None] = {}
    for spec in layers:
        for name in spec.bottom:
            unread.pop(name, None)
        unread |= dict.fromkeys(spec.top if spec.bottom else ())
    return list(unread)


def _needed(layers: Sequence[LayerParameter], wanted: Sequence[str]) -> tuple[list[LayerParameter], set[str]]:
    """The layers that lead to the wanted blobs, and all the blobs on the way."""
    needed, blobs = [], set(wanted)
    for spec in reversed(layers):
        if blobs.intersection(spec.top):
            needed.append(spec)
            blobs.update(spec.bottom)
    return needed[::-1], blobs


def trained_net(model: Model, request: Request, weights: str | None) -> Net:
    _require_weights(model.graph(_INFERENCE), model.source, weights)
    return model.net(request, weights=weights, level=request.level, gradients=_INFERENCE)


def _require_weights(graph: Graph, source: str, weights: str | None) -> None:
    layers, stored = [node.layer for node in graph.nodes], read_weights(weights) if weights else {}
    loaded = [blob for each in layers if each.name in stored for blob in each.blobs]
    fixed = fixed_layers([each for each in layers if each.name not in stored], [weights] if weights else [])
    if missing := layers_without_weights(layers, loaded, fixed):
        require(weights, f"{source}: give --weights for {some_names(missing, 3)}")
        raise CaffeError(f"{weights}: it has no weights for {some_names(missing, len(missing))} of {source}")
    if not weights:  # Otherwise loading them names these layers.
        warn_fixed_layers(fixed, "no weights were given")
