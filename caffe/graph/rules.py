"""Which layers take part, by phase, level and stage."""

from caffe_prototxt.errors import require
from caffe_prototxt.schema import LayerParameter, NetParameter, NetState, NetStateRule


def filter_layers(net: NetParameter) -> list[LayerParameter]:
    """Copies of the layers that `net.state` includes, each with its phase set."""
    layers = []
    for original in net.layer:
        if _included(original, net.state):
            layer = LayerParameter(phase=net.state.phase)
            layer.MergeFrom(original)
            layers.append(layer)
    return layers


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
