"""The first pass: a step for each layer, between the copies from and to the net's own blobs."""

import math
from collections.abc import Container, Mapping, Sequence

from caffe.graph import Node, Shapes, Value
from caffe.plan.steps import Reorder, Step, Tensor
from caffe_core import Blob
from caffe_core.ops import Alias, Fusible, Fusion, Op
from caffe_kernels.backend import Backend
from caffe_kernels.binders import is_supported


def imports_of(nodes: Sequence[Node]) -> list[Value]:
    """The values that the nodes read and none of them makes."""
    inside = set(nodes)
    return [value for node in nodes for value in node.bottoms if value.producer not in inside]


def exports_of(nodes: Sequence[Node]) -> list[Value]:
    """The values that the nodes make and none of them reads."""
    inside = set(nodes)
    return [value for node in nodes for value in node.tops if value.consumer not in inside]


def lower(
    nodes: Sequence[Node], shapes: Shapes, blobs: Mapping[str, Blob], kept: Container[Value], backend: Backend | None
) -> list[Step]:
    """The `kept` values stay readable after a pass. Without a back end, every step runs its plain layer."""
    imports, exports = imports_of(nodes), exports_of(nodes)
    tensors = {
        value: Tensor(value.name, shapes[value], blobs[value.name].dtype, value.needs_diff, value=value)
        for value in (*imports, *(top for node in nodes for top in node.tops))
    }
    # Values that were fused away are recomputed from the imports' data and the exports' diffs.
    at_the_ends = {*imports, *exports}
    for value, tensor in tensors.items():
        tensor.is_kept = value in kept or value in at_the_ends

    def in_blob(value: Value) -> Tensor:
        return Tensor(value.name, shapes[value], blobs[value.name].dtype, True, blob=blobs[value.name])

    steps = [Step((), (in_blob(value),), (tensors[value],), Reorder(), value.needs_diff) for value in imports]
    for node in nodes:
        bottoms, tops = (tuple(tensors[value] for value in side) for side in (node.bottoms, node.tops))
        step = Step((node,), bottoms, tops, _op(node, shapes, backend) if backend else None, node.backward)
        step.bottoms = bottoms[: step.traits.bottoms_read]
        steps.append(step)
    for value in exports:
        backward = bool(value.producer and value.producer.backward)
        steps.append(Step((), (tensors[value],), (in_blob(value),), Reorder(), backward))
    return steps


def _op(node: Node, shapes: Shapes, backend: Backend) -> Op | None:
    """The layer's op, if the back end can run it. Kernels need a channel axis and at least one element."""
    bottom = [shapes[value] for value in node.bottoms]
    if not all(math.prod(shape) for shape in bottom) or (op := node.layer.op(bottom)) is None:
        return None
    if node.backward and not node.layer.op_runs_backward:
        return None
    if isinstance(op, Alias):
        return op
    op = Fusion.of(op) if isinstance(op, Fusible) else op
    return op if is_supported(op, backend) and len(bottom[0]) > 1 else None
