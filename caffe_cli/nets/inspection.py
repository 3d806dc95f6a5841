"""`inspect`'s JSON document, from a graph alone: nothing is allocated or run."""

import dataclasses
import math
from collections.abc import Sequence

from caffe.graph import Gradients, Graph, Node
from caffe_cli.nets.lone_layer import select_nodes
from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document
from caffe_core import SyncedMemory
from caffe_core.precision import PRECISIONS
from caffe_prototxt.errors import located
from caffe_prototxt.schema import LayerParameter, NetParameter, Phase
from caffe_prototxt.syntax.unsupported import UnsupportedError

_FIGURES = ("params", "learnable_params", "macs", "param_bytes", "output_bytes")


def inspect_document(model: Model, request: Request) -> Document:
    shaped, unshaped = _split_by_known_shape(model.definition.layer)
    known = dataclasses.replace(model, definition=NetParameter(state=model.definition.state, layer=shaped))
    graph = known.graph(Gradients(wanted=False)) if shaped else Graph([], {}, [], [])
    with located(model.source):
        nodes = select_nodes(graph, request.layers) if request.layers else graph.nodes
    itemsize, counted = PRECISIONS[request.precision].blobs.itemsize, set[SyncedMemory]()
    types = {each.layer.spec.top[0]: each.layer.type for each in model.stand_ins}
    layers = [_describe(node, graph, itemsize, counted) for node in nodes]
    for node, layer in zip(nodes, layers, strict=True):
        if node.is_input:
            layer["type"] = types.get(node.tops[0].name, "Input")
    totals = {figure: sum(layer[figure] for layer in layers) for figure in _FIGURES}
    first_input = next((shape for shape in graph.shapes.values() if shape), (1,))
    return {
        "schema": SCHEMA,
        "model": model.source,
        "name": model.definition.name,
        "phase": Phase.Name(model.definition.state.phase),
        "precision": request.precision,
        "batch_size": first_input[0],
        "assumed_shapes": [f"{each.layer}, since {each.reason}" for each in model.stand_ins if each.reason],
        "blobs": {value.name: shape for value, shape in graph.shapes.items()},
        "layers": layers + ([] if request.layers else list(map(_unshaped, unshaped))),
        "totals": totals,
        "unsupported": [],
    }


def unsupported_document(error: UnsupportedError, request: Request) -> Document:
    keys = ("kind", "name", "complaint", "fork", "place", "layers")
    findings = [{key: getattr(finding, key) for key in keys} for finding in error.findings]
    return {"schema": SCHEMA, "model": request.model, "blobs": {}, "layers": [], "unsupported": findings}


def _split_by_known_shape(layers: Sequence[LayerParameter]) -> tuple[list[LayerParameter], list[LayerParameter]]:
    """Split the layers into those whose shapes the definition gives, and those that depend on a Python layer's code."""
    shaped, unshaped, unknown = [], [], set[str]()
    for spec in layers:
        if spec.type == "Python" or not unknown.isdisjoint(spec.bottom):
            unshaped.append(spec)
            unknown.update(set(spec.top).difference(spec.bottom))  # An in-place top keeps its bottom's shape.
        else:
            shaped.append(spec)
    return shaped, unshaped


def _describe(node: Node, graph: Graph, itemsize: int, counted: set[SyncedMemory]) -> Document:
    """A shared parameter counts where it first appears, and goes into `counted`."""
    layer, own = node.layer, {}
    for index, blob in enumerate(layer.blobs):
        if blob.memory["data"] not in counted:
            counted.add(blob.memory["data"])
            own[index] = blob.count
    new_tops = [] if layer.type == "Split" else [top for top in node.tops if top.name not in layer.spec.bottom]
    return _identity(layer.spec) | {
        "shapes": [graph.shapes[top] for top in node.tops],
        "param_shapes": [blob.shape for blob in layer.blobs],
        "params": sum(own.values()),
        "learnable_params": sum(count for index, count in own.items() if layer.can_learn(index)),
        "macs": layer.macs([graph.shapes[bottom] for bottom in node.bottoms]),
        "param_bytes": sum(own.values()) * itemsize,
        "output_bytes": sum(math.prod(graph.shapes[top]) for top in new_tops) * itemsize,
    }


def _unshaped(spec: LayerParameter) -> Document:
    return _identity(spec) | dict.fromkeys(("shapes", "param_shapes", *_FIGURES))


def _identity(spec: LayerParameter) -> Document:
    return {"name": spec.name, "type": spec.type, "bottoms": list(spec.bottom), "tops": list(spec.top)}
