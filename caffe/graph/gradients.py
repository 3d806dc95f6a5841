"""Which layers run backward, and which gradients they write."""

from caffe.graph.model import Gradients, Graph, Node


def mark_gradients(graph: Graph, gradients: Gradients, forced: bool) -> None:
    """A value needs a gradient if it depends on a parameter that learns, and a loss depends on it.

    `forced` is the net's `force_backward`, which asks for every gradient that exists.
    """
    if not gradients.wanted:
        return
    inputs = (value for node in graph.nodes if node.is_input for value in node.tops)
    learnable = {value for value in inputs if value.name in gradients.of_inputs}
    for node in graph.nodes:
        if any(_learning_params(node, forced)) or learnable.intersection(node.bottoms):
            learnable.update(node.tops)

    has_loss = any(value.loss_weight for value in graph.shapes)
    from_outputs = forced or (gradients.from_outputs and not has_loss)
    for node in reversed(graph.nodes):
        layer = node.layer
        tops = node.tops[: layer.graded_tops]  # The others pass no gradient back.
        feeds_loss = any(top.loss_weight or top.needs_diff or (from_outputs and not top.consumer) for top in tops)
        if not (forced or feeds_loss):
            continue
        allowed = layer.spec.propagate_down or [True] * len(node.bottoms)
        for index, value in enumerate(node.bottoms):
            value.needs_diff = layer.can_propagate(index) and (forced or (allowed[index] and value in learnable))
        layer.param_propagate_down = _learning_params(node, forced)
        node.backward = any(node.propagate_down) or any(layer.param_propagate_down)


def _learning_params(node: Node, forced: bool) -> list[bool]:
    layer = node.layer
    rates = [spec.lr_mult for spec in layer.spec.param] + [1] * len(layer.blobs)
    return [layer.can_learn(index) and (forced or rates[index] != 0) for index in range(len(layer.blobs))]
