"""Setting up a net's layers in file order, as Caffe does."""

from numpy.typing import DTypeLike

from caffe.graph.crops import complete_crop
from caffe.graph.gradients import mark_gradients
from caffe.graph.model import Gradients, Graph, Node, Shapes, Value, infer_shapes
from caffe.graph.rules import filter_layers, require_bottoms_included
from caffe.graph.splits import insert_splits
from caffe.graph.support import require_support
from caffe_core import Blob
from caffe_layers import Layer, layer_class
from caffe_layers.layer import MANY
from caffe_prototxt.errors import located, require, shape_text
from caffe_prototxt.schema import LayerParameter, NetParameter, ParamSpec

AUTOMATIC = "(automatic)"  # the name of a loss that was given none


def build_graph(net: NetParameter, dtype: DTypeLike, gradients: Gradients) -> Graph:
    specs = filter_layers(net)
    require_support(net, specs)
    require_bottoms_included(net, specs)
    _complete_tops(specs)
    nodes: list[Node] = []
    shapes: Shapes = {}
    latest: dict[str, Value] = {}
    shared: dict[str, tuple[Blob, ParamSpec]] = {}
    for index, spec in enumerate(insert_splits(specs)):
        node = Node(index, layer_class(spec.type)(spec, dtype), [latest[name] for name in spec.bottom], [])
        for value in node.bottoms:
            value.consumer = node
        node.tops += [Value(name, node, None, weight) for name, weight in zip(spec.top, spec.loss_weight, strict=True)]
        latest.update((value.name, value) for value in node.tops)
        complete_crop(node, shapes)
        with located(str(node.layer)):
            node.layer.setup([shapes[value] for value in node.bottoms])
            _share_params(node.layer, shared)
        infer_shapes([node], shapes)
        if not spec.bottom and spec.type != "Python":  # A Python layer may shape its tops only when it runs.
            for top in node.tops:
                require(all(shapes[top]), f"{node.layer}: its top '{top.name}' is empty: {shape_text(shapes[top])}")
        nodes.append(node)
    inputs = [value.name for node in nodes if node.is_input for value in node.tops]
    outputs = sorted(name for name, value in latest.items() if not value.consumer and not name.startswith(AUTOMATIC))
    graph = Graph(nodes, shapes, inputs, outputs)
    mark_gradients(graph, gradients, net.force_backward)
    return graph


def _complete_tops(specs: list[LayerParameter]) -> None:
    """Check each layer's connections, and spell out the tops and loss weights that Caffe implies."""
    unnamed = 0
    for spec in specs:
        kind = layer_class(spec.type)
        with located(f"layer '{spec.name}' ({spec.type})"):
            if kind.is_loss and not spec.top:
                unnamed += 1
                spec.top.append(AUTOMATIC if unnamed == 1 else f"{AUTOMATIC} {unnamed}")
            _require_count("bottom", len(spec.bottom), *kind.bottoms)
            _require_count("top", len(spec.top), *kind.tops)
            require(len(spec.loss_weight) in (0, len(spec.top)), "give one loss_weight for each top, or none")
            flags = len(spec.propagate_down)
            require(flags in (0, len(spec.bottom)), "give one propagate_down for each bottom, or none")
        if not spec.loss_weight:
            spec.loss_weight.extend(float(kind.is_loss and top == 0) for top in range(len(spec.top)))


def _require_count(what: str, count: int, fewest: int, most: int) -> None:
    wanted = f"{fewest}" if fewest == most else f"at least {fewest}" if most == MANY else f"{fewest} to {most}"
    plural = "" if (fewest if most == MANY else most) == 1 else "s"
    require(fewest <= count <= most, f"it takes {wanted} {what}{plural}, not {count}")


def _share_params(layer: Layer, shared: dict[str, tuple[Blob, ParamSpec]]) -> None:
    """Give the layer the blobs of earlier parameters with the same names."""
    specs = layer.spec.param
    require(len(specs) <= len(layer.blobs), f"it has {len(specs)} param blocks for {len(layer.blobs)} parameters")
    for index, spec in enumerate(specs):
        if not spec.name:
            continue
        own = layer.blobs[index]
        blob, first = shared.setdefault(spec.name, (own, spec))
        fits = own.count == blob.count if spec.share_mode == ParamSpec.PERMISSIVE else own.shape == blob.shape
        sizes = f"is {shape_text(own.shape)}, but was {shape_text(blob.shape)} before"
        require(fits, f"its parameter '{spec.name}' {sizes}")
        for multiplier in ("lr_mult", "decay_mult"):
            if spec.HasField(multiplier):
                agrees = not first.HasField(multiplier) or getattr(first, multiplier) == getattr(spec, multiplier)
                require(agrees, f"its parameter '{spec.name}' had another {multiplier} before")
        layer.blobs[index] = blob if own.shape == blob.shape else blob.alias(own.shape)
