"""The rows of a timing, and the least work that each must do."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from caffe.graph import Node
from caffe.plan import Plan
from caffe.plan.bind import BoundStep
from caffe.plan.steps import Step, Tensor
from caffe.runtime.host import HostStage
from caffe_cli.timing.samples import Samples
from caffe_core import Blob, Device, Shape

Stage = Plan | HostStage

TO_GPU, TO_HOST = "to GPU", "to host"


@dataclass
class Row:
    """One step. A copy or a change of layout has no layers."""

    layers: list[str]
    types: list[str]
    kernel: str
    blob: str | None  # its first top
    shape: Shape | None
    macs: int = 0
    bytes: int = 0  # that forward must read and write
    backward_macs: int = 0
    backward_bytes: int = 0
    param_bytes: int = 0
    output_bytes: int = 0  # of its tops, unless they only share their bottom's memory
    launches: int = 0  # in both directions
    forward: Samples = field(default_factory=list)
    backward: Samples = field(default_factory=list)


def step_row(bound: BoundStep, stage: Stage) -> Row:
    shapes, on_host = stage.shapes, isinstance(stage, HostStage)
    step = Step.plain(bound.step.nodes[0], shapes, stage.dtype) if on_host else bound.step  # at this pass's shapes

    def size(tensors: Iterable[Tensor]) -> int:
        return sum(tensor.nbytes for tensor in tensors)

    row = Row(
        layers=[node.layer.name for node in step.nodes],
        types=[node.layer.type for node in step.nodes],
        kernel=bound.kernel,
        blob=step.tops[0].name if step.tops else None,
        shape=step.tops[0].shape if step.tops else None,
        launches=len(bound.forward) + len(bound.backward),
    )
    macs = {node: node.layer.macs([shapes[value] for value in node.bottoms]) for node in step.nodes}
    weights = sum(blob.nbytes for node in step.nodes for blob in node.layer.blobs)
    row.macs, row.param_bytes = sum(macs.values()), weights
    if bound.forward or on_host:
        row.bytes = size(step.bottoms + step.tops) + weights
        row.output_bytes = size(step.tops)
    if bound.backward or (on_host and step.backward):
        # A convolution's data gradient and its weight gradient each take as many MACs as its forward pass.
        gradients = {node: any(node.propagate_down) + node.layer.learns(0) for node in step.nodes}
        row.backward_macs = sum(macs[node] * count for node, count in gradients.items())
        with_diffs = [bottom for bottom in step.bottoms if bottom.needs_diff or not step.nodes]
        row.backward_bytes = size([*step.tops, *with_diffs]) + (weights if with_diffs else 0)
        if learned := sum(map(_learned_bytes, step.nodes)):
            row.backward_bytes += size(step.bottoms) + 2 * learned  # The parameters' diffs are read and written.
    return row


def transfer_row(name: str, blob: Blob, target: Device) -> Row:
    return Row([], [], TO_GPU if target.is_gpu else TO_HOST, name, blob.shape)


def _learned_bytes(node: Node) -> int:
    return sum(blob.nbytes for index, blob in enumerate(node.layer.blobs) if node.layer.learns(index))
