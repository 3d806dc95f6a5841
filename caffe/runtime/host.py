"""A layer that needs the host, run between plans on the net's own blobs."""

from collections.abc import Mapping

from caffe.graph import Node, Shapes, Value
from caffe.plan.bind import BoundStep
from caffe.plan.steps import Step
from caffe_core import Blob, Timer
from caffe_core.blob import Part
from caffe_kernels import host_suppressor
from caffe_layers.detection.detecting import BoxSelection
from caffe_layers.python.python import Python
from caffe_prototxt.errors import located


class HostStage:
    """It has the same `run`, `run_timed`, `reads`, `writes` and `steps` as a Plan, so callers can treat both alike."""

    def __init__(self, node: Node, blobs: Mapping[str, Blob]) -> None:
        self.node, self.layer = node, node.layer
        self.has_backward, self.dtype = node.backward, node.layer.dtype
        self.bottoms = [blobs[value.name] for value in node.bottoms]
        self.tops = [blobs[value.name] for value in node.tops]
        with_diffs = [blobs[value.name] for value in node.bottoms if value.needs_diff]
        self.reads: dict[Part, list[Blob]] = {"data": self.bottoms, "diff": self.tops}
        self.writes: dict[Part, list[Blob]] = {"data": self.tops, "diff": with_diffs}
        self.steps = [BoundStep(Step.plain(node, self.shapes, self.dtype), "host")]

    def choose_kernels(self, uses_kernels: bool) -> None:
        """Layers may not import kernels, so the detection layers are handed the one for non-maximum suppression."""
        if isinstance(self.layer, BoxSelection):
            self.layer.suppress = (uses_kernels and host_suppressor()) or type(self.layer).suppress

    @property
    def shapes(self) -> Shapes:
        pairs = zip(self.node.bottoms + self.node.tops, self.bottoms + self.tops, strict=True)
        return {value: blob.shape for value, blob in pairs}

    def reshape(self) -> None:
        with located(str(self.layer)):
            shapes = self.layer.reshape([blob.shape for blob in self.bottoms])
            for blob, shape in zip(self.tops, shapes, strict=False):
                blob.reshape(*shape)

    def replace_data(self, blobs: Mapping[Value, Blob]) -> None:
        """A Python layer runs backward on its own copies of the data. Overwrite those copies with these blobs."""
        if blobs and isinstance(self.layer, Python):
            pairs = zip(self.node.bottoms + self.node.tops, self.layer.own_bottom + self.layer.own_top, strict=True)
            for value, own in pairs:
                if value in blobs:
                    own.copy_from(blobs[value], reshape=True)

    def run(self, part: Part) -> None:
        with located(str(self.layer)), self.layer.device.active():
            if part == "data":
                self.layer.forward(self.bottoms, self.tops)
            else:
                self.layer.backward(self.tops, self.node.propagate_down, self.bottoms)

    def run_timed(self, part: Part) -> dict[BoundStep, float]:
        with Timer(self.layer.device) as timer:
            self.run(part)
        return {self.steps[0]: timer.milliseconds()}
