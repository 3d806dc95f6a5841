"""Which layers take part, by phase, level and stage."""

from collections.abc import Sequence

from caffe_layers.python.stand_in import with_stand_in
from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.schema import LayerParameter, NetParameter, NetState, NetStateRule, Phase


def filter_layers(net: NetParameter) -> list[LayerParameter]:
    """Copies of the layers that `net.state` includes, each with its phase set, or their built-in stand-ins."""
    layers = []
    for original in net.layer:
        if _included(original, net.state):
            layer = LayerParameter(phase=net.state.phase)
            layer.MergeFrom(original)
            layers.append(with_stand_in(layer))
    return layers


def require_bottoms_included(net: NetParameter, layers: Sequence[LayerParameter]) -> None:
    """Refuse filtered `layers` if there are none, or if one reads the top of a layer that the state excludes."""
    state = f"phase {Phase.Name(net.state.phase)}, at this level and stage"
    require(layers, f"no layer is left in {state}")
    producers = {top: layer for layer in reversed(net.layer) for top in layer.top}
    made = {top for layer in layers for top in set(layer.top).difference(layer.bottom)}
    for layer in layers:
        for name in layer.bottom:
            if name not in made and name in producers and not _included(producers[name], net.state):
                cause = f"its bottom '{name}' comes from layer '{producers[name].name}', which takes no part in {state}"
                raise CaffeError(f"layer '{layer.name}' ({layer.type}): {cause}")


def _included(layer: LayerParameter, state: NetState) -> bool:
    require(not (layer.include and layer.exclude), f"layer '{layer.name}': give include or exclude rules, not both")
    if layer.include:
        return any(_meets(state, rule) for rule in layer.include)
    return not any(_meets(state, rule) for rule in layer.exclude)


def _meets(state: NetState, rule: NetStateRule) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )
