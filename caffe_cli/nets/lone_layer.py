"""Building the small nets behind --type (a single layer) and --layer (some layers of a net)."""

import fnmatch
import re
from collections.abc import Sequence

from caffe.graph import Graph, Node, Value
from caffe_core import Shape
from caffe_layers import layer_class
from caffe_prototxt.errors import CaffeError, require, suggestion
from caffe_prototxt.schema import LayerParameter, NetParameter
from caffe_prototxt.syntax.text import parse_text

_PARAM_FIELDS = {
    name.removesuffix("_param").replace("_", ""): name
    for name in LayerParameter.DESCRIPTOR.fields_by_name
    if name.endswith("_param")
}


def input_layer(name: str, tops: Sequence[str], shapes: Sequence[Shape]) -> LayerParameter:
    layer = LayerParameter(name=name, type="Input", top=tops)
    for shape in shapes:
        layer.input_param.shape.add(dim=shape)
    return layer


def param_field(type_name: str) -> str | None:
    """The block of a LayerParameter that holds the type's own parameters."""
    return layer_class(type_name).param_field or _PARAM_FIELDS.get(type_name.lower())


def describe_layer(type_name: str, param: str, bottoms: int, tops: int | None = None) -> LayerParameter:
    """A layer of this type. `param` holds fields of its own block, or whole blocks such as `loss_param { ... }`."""
    kind, spec = layer_class(type_name), LayerParameter(name=type_name, type=type_name)
    if re.match(r"\s*(\w+_param|top|propagate_down)\b", param):
        parse_text(param, spec, "--param")
    elif param.strip():
        field = param_field(type_name)
        require(field, f"{type_name} takes no parameters")
        parse_text(param, getattr(spec, str(field)), "--param")
    spec.bottom.extend(f"bottom{index}" for index in range(bottoms))
    if not spec.top:
        usual = 1 if type_name == "Python" else kind.tops[0]  # Only its code knows how many tops a Python layer has.
        count = usual if tops is None else tops
        is_data_layer = kind.on_host and not bottoms
        spec.top.extend(["data", "label"][:count] if is_data_layer else [f"top{index}" for index in range(count)])
    return spec


def lone_net(spec: LayerParameter, shapes: Sequence[Shape]) -> NetParameter:
    """A net of an Input and this layer. The layer is never in place, and computes all of its gradients."""
    layer = LayerParameter()
    layer.CopyFrom(spec)
    for field in ("include", "exclude", "param"):
        layer.ClearField(field)
    layer.loss_weight[:] = [0] * len(layer.top)
    layer.bottom[:] = [f"{name} in" if name in layer.top else name for name in layer.bottom]
    inputs = [input_layer("input", layer.bottom, shapes)] if shapes else []
    return NetParameter(name=spec.name, force_backward=True, layer=[*inputs, layer])


def select_nodes(graph: Graph, patterns: Sequence[str]) -> list[Node]:
    """The layers that match a name or a glob, or all layers if there are no patterns. Inputs are left out."""
    nodes = [node for node in graph.nodes if not node.is_input]
    chosen = set(matching(patterns, [node.layer.name for node in nodes], "no layer matches"))
    return [node for node in nodes if node.layer.name in chosen or not patterns]


def matching(patterns: Sequence[str], names: Sequence[str], complaint: str) -> list[str]:
    """The names that match, in their own order. A pattern that is itself one of the names is not taken as a glob."""
    chosen = set[str]()
    for pattern in patterns:
        found = [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not found:
            raise CaffeError(f"{complaint} '{pattern}'{suggestion(pattern, names)}")
        chosen.update(found)
    return [name for name in names if name in chosen]


def excerpt(graph: Graph, nodes: Sequence[Node]) -> tuple[NetParameter, frozenset[str]]:
    """A net of only these nodes, doing the same work as in the graph, and the names of its inputs that need diffs."""
    inside, net = set(nodes), NetParameter()
    names: dict[Value, str] = {}
    taken, needs_diff = set[str](), set[str]()

    def name(value: Value) -> str:
        if value not in names:
            names[value] = value.name
            while names[value] in taken:  # An in-place layer's top gets a name of its own.
                names[value] += "'"
            taken.add(names[value])
        return names[value]

    for node in nodes:
        for value in node.bottoms:
            if value.producer not in inside:
                net.layer.append(input_layer(name(value), [name(value)], [graph.shapes[value]]))
                needs_diff |= {name(value)} if value.needs_diff else set()
        spec = net.layer.add()
        spec.CopyFrom(node.layer.spec)
        spec.bottom[:] = [name(value) for value in node.bottoms]
        spec.top[:] = [name(value) for value in node.tops]
        spec.loss_weight[:] = [float(node.backward and value.consumer not in inside) for value in node.tops]
        for index, learns in enumerate(node.layer.param_propagate_down):
            (spec.param[index] if index < len(spec.param) else spec.param.add()).lr_mult = learns
    return net, frozenset(needs_diff)
