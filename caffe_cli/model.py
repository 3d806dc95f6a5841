"""From a request to a net's definition: its state, its shapes, and stand-ins for data that is not at hand."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import caffe
from caffe.graph import Gradients, Graph, build_graph
from caffe.graph.rules import filter_layers
from caffe.net import in_state
from caffe.plan import PRECISIONS
from caffe_cli.lone_layer import describe_layer, input_layer, lone_net
from caffe_cli.options import Request
from caffe_core import Shape
from caffe_layers import LAYER_TYPES, Layer
from caffe_layers.data.source import Source
from caffe_prototxt.errors import CaffeError, located, require, suggestion
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import LayerParameter, NetParameter, Phase


@dataclass
class Model:
    source: str  # what errors call it
    definition: NetParameter  # with only the layers of its state
    synthetic: list[str] = field(default_factory=list)  # a sentence for each data layer that was replaced

    def graph(self, gradients: Gradients) -> Graph:
        with located(self.source):
            return build_graph(self.definition, PRECISIONS["fp32"], gradients)


@contextmanager
def configured(request: Request) -> Iterator[Path]:
    """Choose the device, the threads and the seed. Gives a temporary folder."""
    require(request.precision in PRECISIONS, f"{request.precision} is not supported; use {', '.join(PRECISIONS)}")
    if request.gpu is None:
        caffe.set_mode_cpu()
    else:
        caffe.set_device(request.gpu)
        caffe.set_mode_gpu()
    if request.threads:
        caffe.set_threads(request.threads)
    caffe.set_random_seed(request.seed)
    with tempfile.TemporaryDirectory(prefix="caffe-py-") as folder:
        yield Path(folder)


def load_model(request: Request, default_phase: str, outputs: Path) -> Model:
    """Layers that write files are pointed into the folder `outputs`."""
    if request.layer_type:
        shapes = [shape for _, shape in request.shapes]
        spec = describe_layer(request.layer_type, request.param, len(shapes))
        require(shapes or not LAYER_TYPES[spec.type].bottoms[0], f"give --shape for each bottom of the {spec.type}")
        source, definition = "--type", lone_net(spec, shapes)
    else:
        source, definition = str(request.model), read_net(str(request.model))
    definition = in_state(definition, Phase.Value(request.phase or default_phase), request.level, request.stages)
    model = Model(source, definition)
    with located(source):
        layers = filter_layers(definition)
        overrides = _shapes_by_name(request, layers) if request.model else {}
        del definition.layer[:]
        for index, spec in enumerate(layers):
            spec.ClearField("include")
            spec.ClearField("exclude")
            if kind := LAYER_TYPES.get(spec.type):
                kind.redirect_output(spec, outputs / str(index))
                if spec.top and not spec.bottom:
                    with located(str(layer := kind(spec))):
                        spec = _with_shapes(layer, overrides, request.batch_size, model.synthetic)
            definition.layer.append(spec)
    return model


def _shapes_by_name(request: Request, layers: list[LayerParameter]) -> dict[str, Shape]:
    """Shapes without a name go to the net's first blobs, in order."""
    starts = [top for layer in layers if not layer.bottom for top in layer.top]
    unnamed = [shape for name, shape in request.shapes if name is None]
    require(len(unnamed) <= len(starts), f"there are more --shape options than inputs, which are {starts}")
    shapes = dict(zip(starts, unnamed, strict=False)) | {name: shape for name, shape in request.shapes if name}
    for name in shapes:
        require(
            name in starts,
            f"--shape names '{name}', which is not an input{suggestion(name, starts) or f'; these are: {starts}'}",
        )
    return shapes


def _with_shapes(layer: Layer, overrides: dict[str, Shape], batch_size: int | None, notes: list[str]) -> LayerParameter:
    """The definition of a layer that starts the net, or an Input in its place."""
    spec, given = layer.spec, [overrides.get(top) for top in layer.spec.top]
    source = layer.source_param.source if isinstance(layer, Source) else ""
    absent = source and not Path(source).exists()
    reason = f"{source} is missing" if absent else "--shape was given"
    if absent or any(given):
        if isinstance(layer, Source) and given[0]:
            layer.set_batch_size(spec, given[0][0])  # The labels follow.
        shapes = given if all(given) else [new or old for new, old in zip(given, layer.likely_shapes(), strict=True)]
        if unknown := [f"--shape {top}=..." for top, shape in zip(spec.top, shapes, strict=True) if shape is None]:
            raise CaffeError(f"{reason}; to run on synthetic data, give {' '.join(unknown)} (such as 64x3x224x224)")
        spec = input_layer(spec.name, spec.top, [shape or () for shape in shapes])
    if batch_size:
        LAYER_TYPES[spec.type].set_batch_size(spec, batch_size)
    if spec.type != layer.type:
        notes.append(f"{layer} gives random values, since {reason}")
    return spec
