"""Writing nets in Python: pycaffe's NetSpec, with `layers` and `params`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from caffe_layers import LAYER_TYPES
from caffe_prototxt import schema
from caffe_prototxt.errors import suggestion
from caffe_prototxt.schema import LayerParameter, NetParameter

_PARAM_FIELDS = {
    field.message_type.name.removesuffix("Parameter"): field.name
    for field in LayerParameter.DESCRIPTOR.fields
    if field.message_type and field.name.endswith("_param")
}


@dataclass(frozen=True)
class Top:
    """Top number `n` of a layer."""

    fn: "Function"
    n: int

    def to_proto(self) -> NetParameter:
        return to_proto(self)


class Function:
    """A layer: its type, the tops that it reads, and its fields."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), dict(params)
        for index, bottom in enumerate(self.inputs):
            if not isinstance(bottom, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(bottom)})")
        self.ntop, self.in_place = self.params.pop("ntop", 1), self.params.pop("in_place", False)
        self.tops = tuple(Top(self, index) for index in range(self.ntop))


class NetSpec:
    """Tops that are assigned to it, as attributes or items, give their names to their blobs and layers."""

    tops: dict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = {}

    def __setitem__(self, name: str, top: Top | Function) -> None:
        self.tops[name] = top

    def __getitem__(self, name: str) -> Any:
        return self.tops[name]

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        tops = vars(self).get("tops", {})  # `copy` and `pickle` look up attributes before `tops` is set.
        if name not in tops:
            raise AttributeError(f"the net has no top '{name}'{suggestion(name, tops)}")
        return tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def to_proto(self) -> NetParameter:
        return _definition(self.tops.values(), {top: name for name, top in self.tops.items()})


def to_proto(*tops: Top) -> NetParameter:
    """The layers that compute the tops, named after their types."""
    return _definition(tops, {})


def _definition(ends: Iterable[Top | Function], names: dict[Top | Function, str]) -> NetParameter:
    net, made, unnamed = NetParameter(), dict[Function, LayerParameter](), Counter[str]()

    def name(thing: Top | Function) -> str:
        if thing not in names:
            kind = _function(thing).type_name
            unnamed[kind] += 1
            names[thing] = f"{kind}{unnamed[kind]}"
        return names[thing]

    for function in _topological_order(map(_function, ends)):
        layer = made[function] = net.layer.add(type=function.type_name)
        layer.bottom.extend(made[top.fn].top[top.n] for top in function.inputs)
        layer.top.extend(layer.bottom if function.in_place else map(name, function.tops))
        layer.name = name(function.tops[0] if function.tops else function)
        _set_fields(layer, function.params)
    return net


def _function(thing: Top | Function) -> Function:
    if not isinstance(thing, Top | Function):
        raise TypeError(f"a net is made of Tops, not of {type(thing)}; give each top of a layer its own name")
    return thing.fn if isinstance(thing, Top) else thing


def _topological_order(ends: Iterable[Function]) -> Iterator[Function]:
    """Each layer once, after the layers that it reads. It does not recurse, since a deep net would overflow."""
    done, waiting = set[Function](), [*ends][::-1]
    while waiting:
        if earlier := [top.fn for top in waiting[-1].inputs if top.fn not in done]:
            waiting += reversed(earlier)
        elif (function := waiting.pop()) not in done:
            done.add(function)
            yield function


def _set_fields(layer: LayerParameter, fields: Mapping[str, Any]) -> None:
    """A field goes into the type's own block, such as `convolution_param`, if it exists there, else into the layer."""
    kind = LAYER_TYPES.get(layer.type)
    block = (kind and kind.param_field) or _PARAM_FIELDS.get(layer.type)
    owners = [getattr(layer, block), layer] if block else [layer]
    for name, value in fields.items():
        assign_proto(_owner(name, owners[-1:] if name.endswith("param") else owners), name, value)


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Set a field. A dict fills a message, and a repeated field takes a list or a single value."""
    field = getattr(_owner(name, [proto]), name)
    if hasattr(field, "extend"):
        for item in val if isinstance(val, list | tuple) else [val]:
            if isinstance(item, Mapping):
                _fill(field.add(), item)
            else:
                field.append(item)
    elif isinstance(val, Mapping):
        _fill(field, val)
    else:
        setattr(proto, name, val)


def _fill(message: Message, fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        assign_proto(message, name, value)


def _owner(name: str, messages: Sequence[Message]) -> Message:
    for message in messages:
        if name in message.DESCRIPTOR.fields_by_name:
            return message
    known = [field for message in messages for field in message.DESCRIPTOR.fields_by_name]
    raise AttributeError(f"{messages[0].DESCRIPTOR.name} has no field '{name}'{suggestion(name, known)}")


class Layers:
    """`layers.Convolution(bottom, kernel_size=3)` gives the top. With `ntop` it gives all tops, or the layer if 0."""

    def __getattr__(self, type_name: str) -> Callable[..., Any]:
        if type_name.startswith("__"):
            raise AttributeError(type_name)

        def add_layer(*bottoms: Top, **fields: Any) -> Any:
            function = Function(type_name, bottoms, fields)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return add_layer


class Parameters:
    """`params.Pooling.MAX` is that constant of PoolingParameter."""

    def __getattr__(self, name: str) -> Any:
        return getattr(schema, f"{name}Parameter")


layers, params = Layers(), Parameters()
