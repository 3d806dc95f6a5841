"""Running a net on --input and --weights, to learn the values that each of its layers gets and gives."""

import dataclasses
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

import caffe
from caffe.graph import Node
from caffe.graph.rules import filter_layers
from caffe.net import with_state
from caffe_cli.inputs.batch import read_batch
from caffe_cli.inputs.options import InputOptions
from caffe_cli.nets.model import Model
from caffe_cli.nets.random_values import randomize_inputs, randomize_params
from caffe_cli.options import Request
from caffe_core import Array, Shape
from caffe_layers import LAYER_TYPES, Layer
from caffe_prototxt.errors import located, require
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import Phase, TransformationParameter

_MOST_BOTTOMS = 10  # of a --type layer whose --shape options do not count them


@dataclass(frozen=True)
class RealValues:
    inputs: Mapping[str, Array] = field(default_factory=dict)
    weights: str | None = None
    expect: str | None = None

    def net(self, model: Model, request: Request, precision: str, tuned: bool) -> caffe.Net:
        """What was not given is random, but weights keep their fillers' values if certain results are expected."""
        caffe.set_random_seed(request.seed)
        random.seed(request.seed)
        np.random.seed(request.seed % 2**32)  # noqa: NPY002 - Python layers use it.
        rng, inference = np.random.default_rng(request.seed), caffe.Gradients(wanted=False)
        net = model.net(request, precision=precision, tuned=tuned, weights=self.weights, gradients=inference)
        if not (self.weights or self.expect):
            randomize_params(net, rng, only_zeros=True)
        randomize_inputs(net, rng)
        for name, array in self.inputs.items():
            net.blobs[name].data[...] = array
        return net


def forward_through(net: caffe.Net, last: int) -> Iterator[tuple[Node, list[Array], list[Array]]]:
    """Run the layers one by one, and yield each with its bottoms and parameters as they were before it ran."""
    for node in net.graph.nodes[: last + 1]:
        bottoms = [net.blobs[value.name].cpu_data().copy() for value in node.bottoms]
        params = [blob.cpu_data().copy() for blob in node.layer.blobs]
        with located(net.source):
            net.passes.forward(node.index, node.index, net.settings)
        yield node, bottoms, params


def read_inputs(request: Request, options: InputOptions) -> tuple[Request, dict[str, Array]]:
    """The files' items, which are all of them without --batch-size, and the request with their shapes."""
    options.require_files()
    if not options.files:
        return request, {}
    shapes, transforms = _declared(request)
    require(shapes, f"{request.model}: it has no inputs")
    sized = {name: shape and (request.batch_size or shape[0], *shape[1:]) for name, shape in shapes.items()}
    arrays = read_batch(options, sized, transforms, all_items=not request.batch_size)
    leader, first = next(iter(arrays.items()))
    arrays[leader] = first = first[: request.batch_size]
    new = {name: array.shape for name, array in arrays.items()}
    for name, shape in shapes.items():  # The other inputs, such as labels, keep in step with the batch.
        if shape and name not in new and (own := shapes[leader]):
            new[name] = (len(first), *shape[1:]) if shape[0] == own[0] else shape
    if request.layer_type:
        for name in list(shapes)[: len(new)]:
            require(name in new, f"nothing was given for '{name}'; add --input {name}=FILE")
        return dataclasses.replace(
            request, batch_size=None, shapes=tuple((None, new[name]) for name in shapes if name in new)
        ), arrays
    return dataclasses.replace(request, batch_size=None, shapes=(*request.shapes, *new.items())), arrays


def _declared(request: Request) -> tuple[dict[str, Shape | None], dict[str, TransformationParameter]]:
    """The shapes of the blobs that start the net, as far as they are known, and how their images are scaled."""
    shapes: dict[str, Shape | None] = {}
    transforms: dict[str, TransformationParameter] = {}
    phase = Phase.Value(str(request.phase))
    if request.layer_type:
        given: Sequence[Shape | None] = [shape for _, shape in request.shapes] or [None] * _MOST_BOTTOMS
        return {f"bottom{index}": shape for index, shape in enumerate(given)}, {}
    definition = with_state(read_net(str(request.model)), phase, request.level, request.stages)
    with located(str(request.model)):
        for spec in (spec for spec in filter_layers(definition) if not spec.bottom):
            layer = LAYER_TYPES.get(spec.type, Layer)(spec)
            with located(str(layer)):
                shapes |= dict.fromkeys(spec.top) | dict(zip(spec.top, layer.likely_shapes(), strict=False))
            transforms |= dict.fromkeys(spec.top, spec.transform_param)
    shapes |= zip(list(shapes), [shape for name, shape in request.shapes if not name], strict=False)
    return shapes | {name: shape for name, shape in request.shapes if name and name in shapes}, transforms
