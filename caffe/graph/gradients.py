"""Which layers run backward, and which gradients they write."""

from caffe.graph.model import Gradients, Graph, Node


def mark_gradients(graph: Graph, gradients: Gradients, forced: bool) -> None:
    """A gradient is needed where something at or before it learns, and a loss lies after it.

    `force_backward` asks for every gradient that exists.
    """
    if not gradients.wanted:
        return
    inputs = (value for node in graph.nodes if node.is_input for value in node.tops)
    after_learning = {value for value in inputs if value.name in gradients.of_inputs}
    for node in graph.nodes:
        if any(_learning(node, forced)) or after_learning.intersection(node.bottoms):
            after_learning.update(node.tops)

    has_loss = any(value.loss_weight for value in graph.shapes)
    from_outputs = forced or (gradients.from_outputs and not has_loss)
    for node in reversed(graph.nodes):
        layer = node.layer
        graded = node.tops[: layer.graded_tops]
        feeds_loss = any(top.loss_weight or top.needs_diff or (from_outputs and not top.consumer) for top in graded)
        if not (forced or feeds_loss):
            continue
        allowed = layer.spec.propagate_down or [True] * len(node.bottoms)
        for index, value in enumerate(node.bottoms):
            value.needs_diff = layer.can_propagate(index) and (forced or (allowed[index] and value in after_learning))
        layer.param_propagate_down = _learning(node, forced)
        node.backward = any(node.propagate_down) or any(layer.param_propagate_down)


def _learning(node: Node, forced: bool) -> list[bool]:
    layer = node.layer
    rates = [spec.lr_mult for spec in layer.spec.param] + [1] * len(layer.blobs)
    return [layer.can_learn(index) and (forced or rates[index] != 0) for index in range(len(layer.blobs))]
