"""pycaffe's Net."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from caffe.graph import Gradients, build_graph
from caffe.passes import Passes
from caffe.plan import PRECISIONS, Settings
from caffe.staleness import Ledger
from caffe.weights import initialize, load_weights, stored_layers
from caffe_core import CPU, Array, Blob, Shape, caffe_set, current_device, get_threads
from caffe_core.blob import Part
from caffe_layers.data.memory_data import MemoryData
from caffe_prototxt.errors import CaffeError, StrPath, located, require, shape_text, suggestion
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import TEST, TRAIN, NetParameter
from caffe_prototxt.weights import write_caffemodel, write_hdf5


class Net:
    """A net of layers. It runs on the device of the moment: see `set_mode_cpu` and `set_mode_gpu`.

    `Net(model, phase, weights=None, level=0, stages=None)` and `Net(model, weights, phase)` are pycaffe's
    forms. `model` may also be a NetParameter, which `source` then names in errors. Beyond pycaffe:

    - `precision`: "fp32", "tf32" or "fp64".
    - `gradients`: which ones backward computes, where Caffe's rule is not what is wanted.
    - `tuned=False` runs only the plain layers, and `fuse=False` one kernel for each layer.
    - `debug=True` waits for the GPU after every launch, so that a fault names its layer.
    """

    def __init__(
        self,
        network_file: StrPath | NetParameter,
        phase: int | StrPath,
        weights: StrPath | int | None = None,
        level: int | None = None,
        stages: Sequence[str] | None = None,
        *,
        precision: str = "fp32",
        gradients: Gradients | None = None,
        tuned: bool = True,
        fuse: bool = True,
        debug: bool = False,
        source: str | None = None,
    ) -> None:
        if isinstance(weights, int):
            phase, weights = weights, phase
        require(phase in (TRAIN, TEST), f"the phase must be caffe.TRAIN or caffe.TEST, not {phase!r}")
        require(precision in PRECISIONS, f"the precision must be one of {', '.join(PRECISIONS)}, not '{precision}'")
        assert isinstance(phase, int) and not isinstance(weights, int)
        from_file = not isinstance(network_file, NetParameter)
        self.source = source or (os.fspath(network_file) if from_file else "the net")  # type: ignore[arg-type]
        definition = in_state(
            network_file if isinstance(network_file, NetParameter) else read_net(network_file), phase, level, stages
        )
        self.name, self.phase = definition.name, phase
        self._settings = functools.partial(Settings, precision=precision, tuned=tuned, fuse=fuse, debug=debug)

        with located(self.source):
            self.graph = build_graph(definition, PRECISIONS[precision], gradients or Gradients())
        nodes = self.graph.nodes
        self._layers = [node.layer for node in nodes]
        self.layers = [layer.public for layer in self._layers]
        self.inputs, self.outputs = self.graph.inputs, self.graph.outputs
        self.blobs = {value.name: Blob(dtype=PRECISIONS[precision]) for value in self.graph.shapes}
        self.blob_loss_weights = {value.name: value.loss_weight for value in self.graph.shapes}
        self.layer_dict = {layer.name: layer.public for layer in self._layers}
        self.params = {layer.name: layer.blobs for layer in self._layers if layer.blobs}
        self.bottom_names = {node.layer.name: [value.name for value in node.bottoms] for node in nodes}
        self.top_names = {node.layer.name: [value.name for value in node.tops] for node in nodes}
        self._layer_names, self._blob_names = [layer.name for layer in self._layers], list(self.blobs)

        losses = {self.blobs[name]: weight for name, weight in self.blob_loss_weights.items() if weight}
        planned = (blob for layer in self._layers if not layer.on_host for blob in layer.blobs)
        ledger = Ledger(self.blobs.values(), planned, losses)
        self.passes = Passes(self.graph, self.blobs, ledger)
        with located(self.source):
            for value, shape in self.graph.shapes.items():
                self.blobs[value.name].reshape(*shape)
            initialize(self._layers, weights)
            for node in nodes:
                with located(str(node.layer)):
                    node.layer.attach([self.blobs[value.name] for value in node.tops])

    @property
    def settings(self) -> Settings:
        return self._settings(current_device(), get_threads())

    def forward(
        self, blobs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **inputs: Array
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`. Returns live views of the outputs or `end`'s tops, and of `blobs`."""
        with located(self.source):
            first, last = self._index(start, 0), self._index(end, len(self.layers) - 1)
            names = self._known([*(self.top_names[end] if end else self.outputs), *(blobs or ())])
            self._assign("data", inputs, self.inputs, "inputs")
            self.passes.forward(first, last, self.settings)
            return {name: self.blobs[name].data for name in names}

    def backward(
        self, diffs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **outputs: Array
    ) -> dict[str, Array]:
        """Run the layers from `start` back to `end`. Returns the diffs of the inputs or `end`'s bottoms, and `diffs`.

        As in Caffe, the inputs' diffs stay zero unless the net has `force_backward: true`.
        """
        with located(self.source):
            last, first = self._index(start, len(self.layers) - 1), self._index(end, 0)
            names = self._known([*(self.bottom_names[end] if end else self.inputs), *(diffs or ())])
            self._assign("diff", outputs, self.outputs, "outputs")
            self.passes.backward(first, last, self.settings)
            return {name: self.blobs[name].diff for name in names}

    def reshape(self) -> None:
        """Pass the inputs' shapes on to every blob. `forward` does so too."""
        with located(self.source):
            self.passes.planner.reshape()

    def copy_from(self, weights: StrPath) -> None:
        """Load weights by layer name. A file that does not fit changes nothing."""
        load_weights(self._layers, weights)

    def save(self, path: StrPath) -> None:
        """Write a .caffemodel. An earlier file is replaced only by a whole new one."""
        with located(self.source):
            layers = stored_layers(self._layers)
        write_caffemodel(path, self.name, layers)

    def save_hdf5(self, path: StrPath) -> None:
        with located(self.source):
            layers = stored_layers(self._layers)
        write_hdf5(path, layers)

    load_hdf5 = copy_from

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        """Give the net's MemoryData layer its images and labels."""
        layer = next((layer for layer in self._layers if isinstance(layer, MemoryData)), None)
        if layer is None:
            raise CaffeError(f"{self.source}: set_input_arrays needs a MemoryData layer")
        with located(f"{self.source}: {layer}"):
            layer.set_arrays(data, labels)

    def clear_param_diffs(self) -> None:
        device = current_device()
        with device.active():
            for layer in self._layers:
                for blob in layer.blobs:
                    caffe_set(0, blob.overwritten_view("diff", device))
        self.passes.ledger.after_pass()

    def _index(self, layer: str | None, default: int) -> int:
        if layer is not None and layer not in self.layer_dict:
            raise CaffeError(f"there is no layer '{layer}'{suggestion(layer, self.layer_dict)}")
        return default if layer is None else self._layer_names.index(layer)

    def _known(self, names: list[str]) -> list[str]:
        for name in names:
            if name not in self.blobs:
                raise CaffeError(f"there is no blob '{name}'{suggestion(name, self.blobs)}")
        return names

    def _assign(self, part: Part, arrays: Mapping[str, Array], names: Sequence[str], what: str) -> None:
        if arrays and set(arrays) != set(names):
            raise CaffeError(f"the arrays given are {sorted(arrays)}, but the {what} are {sorted(names)}")
        for name, array in arrays.items():
            blob, shape = self.blobs[name], np.shape(array)
            if shape[:1] != blob.shape[:1] or not _broadcasts(shape, blob.shape):
                raise CaffeError(
                    f"the array for '{name}' is {shape_text(shape)}, but the blob is {shape_text(blob.shape)}"
                )
            blob.edit(part, CPU)[...] = array


def _broadcasts(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def in_state(definition: NetParameter, phase: int, level: int | None, stages: Sequence[str] | None) -> NetParameter:
    """A copy of the definition, with this state over its own."""
    result = NetParameter()
    result.CopyFrom(definition)
    result.state.phase = TRAIN if phase == TRAIN else TEST
    result.state.level = level or 0
    result.state.stage.extend(stages or ())
    return result
