"""As many shapes as can be found in a net that may not be able to run."""

from collections.abc import Sequence
from contextlib import suppress

from caffe.graph.crops import complete_crop
from caffe.graph.model import Node, Shapes, Value, infer_shapes
from caffe.graph.support import unsupported_in
from caffe_core import Shape
from caffe_layers import LAYER_TYPES, Layer
from caffe_layers.python.stand_in import with_stand_in
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.schema import LayerParameter


def known_shapes(specs: Sequence[LayerParameter]) -> list[list[Shape | None]]:
    """The shapes of each layer's tops. Where layers of several phases make one blob, its readers get the first's."""
    nodes: list[Node] = []
    shapes: Shapes = {}
    latest: dict[str, Value] = {}
    for index, spec in enumerate(map(with_stand_in, specs)):
        bottoms = [latest.get(name) or Value(name, None, None) for name in spec.bottom]
        node = Node(index, LAYER_TYPES.get(spec.type, Layer)(spec), bottoms, [])
        node.tops += [Value(name, node, None) for name in spec.top]
        if _can_set_up(node.layer) and all(value in shapes for value in bottoms):
            with suppress(CaffeError):
                complete_crop(node, shapes)
                node.layer.setup([shapes[value] for value in bottoms])
                infer_shapes([node], shapes)
        for top in node.tops:
            if top.name in spec.bottom and latest.get(top.name) in shapes:  # An in-place top keeps its bottom's shape.
                shapes[top] = shapes[latest[top.name]]
            if top.name in spec.bottom or top.name not in latest:
                latest[top.name] = top
        nodes.append(node)
    return [[shapes.get(top) for top in node.tops] for node in nodes]


def _can_set_up(layer: Layer) -> bool:
    """A Python layer would run the user's code, and a layer without tops could write a file."""
    spec = layer.spec
    counts = (len(spec.bottom), layer.bottoms), (len(spec.top), layer.tops)
    fits = all(fewest <= count <= most for count, (fewest, most) in counts)
    return fits and bool(spec.top) and spec.type != "Python" and not unsupported_in(spec)
