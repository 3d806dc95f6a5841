"""Loading the net definition that a Request asks for, and setting up the device on which it will run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import caffe
from caffe.graph import Gradients, Graph, build_graph
from caffe.graph.rules import filter_layers, require_bottoms_included
from caffe.graph.support import require_support
from caffe.net import with_state
from caffe_cli.nets.lone_layer import describe_layer, lone_net
from caffe_cli.nets.stand_ins import Inputs, StandIn
from caffe_cli.options import Request
from caffe_core import get_threads
from caffe_core.heap import keep_freed_memory
from caffe_core.memory import allocations_bounded
from caffe_core.precision import PRECISIONS
from caffe_layers import LAYER_TYPES
from caffe_prototxt.errors import located, require
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import TRAIN, NetParameter, Phase
from caffe_prototxt.syntax.unsupported import UnsupportedError


@dataclass
class Model:
    source: str  # the file's name, for error messages
    definition: NetParameter  # already filtered by phase, level and stages
    stand_ins: list[StandIn] = field(default_factory=list)

    @property
    def synthetic(self) -> list[str]:
        """A sentence for each data layer that was replaced."""
        return [f"{each.layer} gives random values, since {each.reason}" for each in self.stand_ins]

    def redirect_outputs(self, folder: Path) -> None:
        """In the nets made from now on, layers that write files write into this folder."""
        for index, spec in enumerate(self.definition.layer):
            LAYER_TYPES[spec.type].redirect_output(spec, folder / str(index))

    def graph(self, gradients: Gradients) -> Graph:
        with located(self.source):
            return build_graph(self.definition, PRECISIONS["fp32"].blobs, gradients)

    def net(self, request: Request, **options: Any) -> caffe.Net:
        """`options` are further arguments of caffe.Net."""
        options = {"precision": request.precision, **options}
        phase = self.definition.state.phase
        return caffe.Net(self.definition, phase, debug=request.debug, source=self.source, **options)


def select_device(request: Request) -> None:
    """Set the device and the threads."""
    if request.gpu is None:
        caffe.set_mode_cpu()
    else:
        caffe.set_device(request.gpu)
        caffe.set_mode_gpu()
    if request.threads and request.threads != get_threads():
        caffe.set_threads(request.threads)


@contextmanager
def configured(request: Request) -> Iterator[Path]:
    """Set the device, the threads and the seed, and yield a temporary folder. The threads are put back afterwards."""
    caffe.set_threads(threads := get_threads())  # BLAS does not heed a CPU quota by itself.
    select_device(request)
    caffe.set_random_seed(request.seed)
    keep_freed_memory()
    # The memory limit is for the CPU only, since it could break CUDA's own large mappings of host memory.
    bounded = allocations_bounded() if request.gpu is None else nullcontext()
    with bounded, tempfile.TemporaryDirectory(prefix="caffe-py-") as folder:
        try:
            yield Path(folder)
        finally:
            caffe.set_threads(threads)


def load_model(request: Request, default_phase: str | None, outputs: Path, shapes_only: bool = False) -> Model:
    """Layers that write files are redirected to the folder `outputs`. `shapes_only` says that the net will not be run.

    Without --phase or a `default_phase`, the phase is TRAIN if any layer is included only for it, and otherwise TEST.
    """
    if request.layer_type:
        shapes = [shape for _, shape in request.shapes]
        spec = describe_layer(request.layer_type, request.param, len(shapes))
        require(shapes or not LAYER_TYPES[spec.type].bottoms[0], f"give --shape for each bottom of the {spec.type}")
        source, definition = "--type", lone_net(spec, shapes)
    else:
        source, definition = str(request.model), read_net(str(request.model))
    phase = request.phase or default_phase or likely_phase(definition)
    definition = with_state(definition, Phase.Value(phase), request.level, request.stages)
    with located(source):
        layers = filter_layers(definition)
        inputs = Inputs(layers, request.shapes if request.model else (), request.batch_size, shapes_only)
        layers = [inputs.reshaped(spec) for spec in layers]
        try:
            require_support(definition, layers)
        except UnsupportedError as error:
            error.args = ("\n".join([str(error), *inputs.problems]),)
            raise
        require_bottoms_included(definition, layers)
        require(not inputs.problems, "\n".join(inputs.problems))
    for spec in layers:
        spec.ClearField("include")
        spec.ClearField("exclude")
    del definition.layer[:]
    definition.layer.extend(layers)
    model = Model(source, definition, inputs.stand_ins)
    model.redirect_outputs(outputs)
    return model


def likely_phase(net: NetParameter) -> str:
    phases = {rule.phase for layer in net.layer for rule in layer.include if rule.HasField("phase")}
    return "TRAIN" if TRAIN in phases else "TEST"
