"""pycaffe's Net."""

import functools
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from caffe.batches import Arrays, batches, common_length, concatenated
from caffe.graph import Gradients, build_graph
from caffe.plan import Settings
from caffe.runtime.passes import Passes
from caffe.weights import initialize, load_weights, shared_params, stored_diffs, stored_layers
from caffe_core import Array, Blob, Shape, caffe_set, cuda, current_device, get_threads
from caffe_core.blob import DLPACK_CUDA, PARTS, Part
from caffe_core.overrides import collection_paused
from caffe_core.precision import PRECISIONS
from caffe_layers.data.memory_data import MemoryData
from caffe_prototxt.errors import CaffeError, StrPath, located, require, shape_text, suggestion
from caffe_prototxt.nets import read_net, upgraded
from caffe_prototxt.schema import TEST, TRAIN, NetParameter
from caffe_prototxt.weights import write_caffemodel, write_hdf5

Callback = Callable[[int], object]  # takes a layer's index


class Net:
    """A net of layers. Each pass runs on the current device: see `set_mode_cpu` and `set_mode_gpu`.

    The phase, `weights`, `level` and `stages` are keywords, or follow the model in either of pycaffe's orders:
    `Net(model, phase, level, stages, weights)` and `Net(model, weights, phase)`. The model may also be a
    NetParameter, which `source` then names in errors. Beyond pycaffe:

    - `precision`: "fp32" or "fp64", and on a GPU "tf32", "bf16" or "fp16".
    - `gradients`: which gradients `backward` computes, in place of Caffe's rule.
    - `tuned=False` runs only the plain layers, and `fuse=False` one kernel for each layer.
    - `debug=True` waits for the GPU after every launch, so that a fault names its layer.
    """

    @collection_paused()
    def __init__(
        self,
        network_file: StrPath | NetParameter,
        *arguments: int | StrPath | Sequence[str] | None,
        phase: int | None = None,
        weights: StrPath | None = None,
        level: int | None = None,
        stages: Sequence[str] | None = None,
        precision: str = "fp32",
        gradients: Gradients | None = None,
        tuned: bool = True,
        fuse: bool = True,
        debug: bool = False,
        source: str | None = None,
    ) -> None:
        phase, level, stages, weights = _by_type(arguments, phase=phase, level=level, stages=stages, weights=weights)
        if phase is None or phase not in (TRAIN, TEST):
            raise CaffeError(f"the phase must be caffe.TRAIN or caffe.TEST, not {phase!r}")
        require(precision in PRECISIONS, f"the precision must be one of {', '.join(PRECISIONS)}, not '{precision}'")
        if isinstance(network_file, NetParameter):
            self.source, definition = source or "the net", network_file
        else:
            self.source, definition = source or os.fspath(network_file), read_net(network_file)
        with located(self.source):
            definition = upgraded(with_state(definition, phase, level, stages))
            self.graph = build_graph(definition, PRECISIONS[precision].blobs, gradients or Gradients())
        self.name, self.phase = definition.name, phase
        settings = functools.partial(Settings, precision=precision, tuned=tuned, fuse=fuse, debug=debug)
        self._settings = functools.cache(settings)
        self._before: dict[Part, list[Callback]] = {part: [] for part in PARTS}
        self._after: dict[Part, list[Callback]] = {part: [] for part in PARTS}
        nodes, self._layers = self.graph.nodes, self.graph.layers
        self.layers = [layer.public for layer in self._layers]
        self.inputs, self.outputs = self.graph.inputs, self.graph.outputs
        self.blobs = {value.name: Blob(dtype=PRECISIONS[precision].blobs) for value in self.graph.shapes}
        self.blob_loss_weights = {value.name: value.loss_weight for value in self.graph.shapes}
        self.layer_dict = {layer.name: layer.public for layer in self._layers}
        self.params = {layer.name: layer.blobs for layer in self._layers if layer.blobs}
        self.bottom_names = {node.layer.name: [value.name for value in node.bottoms] for node in nodes}
        self.top_names = {node.layer.name: [value.name for value in node.tops] for node in nodes}
        self._layer_names, self._blob_names = [layer.name for layer in self._layers], list(self.blobs)

        self.passes = Passes(self.graph, self.blobs)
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
    ) -> Arrays:
        """Run the layers from `start` to `end`. Returns live views of the outputs or `end`'s tops, and of `blobs`."""
        try:
            first, last = self._index(start, 0), self._index(end, len(self.layers) - 1)
            names = self._blobs_to_return(self.top_names[end] if end else self.outputs, blobs)
            self._assign("data", inputs, self.inputs, "inputs")
            self._forward(first, last)
            return {name: self.blobs[name].data for name in names}
        except Exception:
            with located(self.source):  # Entering `located` on every pass would cost as much as a small net.
                raise

    def run(self, /, **inputs: Array) -> None:
        """A whole forward pass that returns nothing, so that on a GPU nothing is copied to the host."""
        with located(self.source):
            self._assign("data", inputs, self.inputs, "inputs")
            self._forward(0, len(self.layers) - 1)

    def backward(
        self, diffs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **outputs: Array
    ) -> Arrays:
        """Run the layers from `start` back to `end`. Returns the diffs of the inputs or `end`'s bottoms, and `diffs`.

        As in Caffe, the inputs' diffs stay zero unless the net has `force_backward: true`.
        """
        with located(self.source):
            last, first = self._index(start, len(self.layers) - 1), self._index(end, 0)
            names = self._blobs_to_return(self.bottom_names[end] if end else self.inputs, diffs)
            self._assign("diff", outputs, self.outputs, "outputs")
            self._backward(last, first)
            return {name: self.blobs[name].diff for name in names}

    def forward_all(self, blobs: Sequence[str] | None = None, **inputs: Array) -> Arrays:
        """`forward` on inputs of any length, a batch at a time. Returns copies."""
        size = self._batch_size
        results = [_copies(self.forward(blobs, **batch)) for batch in batches(inputs, size)]
        return concatenated(results, size, common_length(inputs))

    def forward_backward_all(
        self, blobs: Sequence[str] | None = None, diffs: Sequence[str] | None = None, **arrays: Array
    ) -> tuple[Arrays, Arrays]:
        """As `forward_all`, with `backward` after each batch. `arrays` holds the inputs, and the outputs' diffs."""
        size, data, gradients = self._batch_size, [], []
        for batch in batches(arrays, size):
            seeds = {name: batch.pop(name) for name in self.outputs if name in batch and name not in self.inputs}
            data.append(_copies(self.forward(blobs, **batch)))
            gradients.append(_copies(self.backward(diffs, **seeds)))
        return concatenated(data, size, common_length(arrays)), concatenated(gradients, size, common_length(arrays))

    def before_forward(self, callback: Callback) -> None:
        """Call this with each layer's index. With any such callback, `forward` runs the layers one at a time."""
        self._before["data"].append(callback)

    def after_forward(self, callback: Callback) -> None:
        self._after["data"].append(callback)

    def before_backward(self, callback: Callback) -> None:
        self._before["diff"].append(callback)

    def after_backward(self, callback: Callback) -> None:
        self._after["diff"].append(callback)

    def reshape(self) -> None:
        """Pass the inputs' shapes on to every blob. `forward` does so too."""
        with located(self.source):
            self.passes.planner.reshape()

    def copy_from(self, weights: StrPath) -> None:
        """Load weights by layer name. A file that does not fit changes nothing."""
        load_weights(self._layers, weights)

    def share_with(self, other: "Net") -> None:
        """Share, and not copy, the weights of the other net's layers of the same names. The diffs stay apart."""
        sources = shared_params(self._layers, self.source, other._layers, other.source)
        self.passes.tracker.weights.share(sources, other.passes.tracker.weights)

    def save(self, path: StrPath, *, write_diff: bool = False) -> None:
        """Write a .caffemodel. An existing file is replaced only once the new one is complete."""
        with located(self.source):
            layers = stored_layers(self._layers)
        write_caffemodel(path, self.name, layers, stored_diffs(self._layers) if write_diff else None)

    def save_hdf5(self, path: StrPath, *, write_diff: bool = False) -> None:
        with located(self.source):
            layers = stored_layers(self._layers)
        write_hdf5(path, layers, stored_diffs(self._layers) if write_diff else None)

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
            self.passes.tracker.before_pass()
            for blob in self.graph.params:
                caffe_set(0, blob.overwritten_view("diff", device))
        self.passes.tracker.after_pass()

    # Scripts also use the following private members of pycaffe, which refer to layers and blobs by index.

    def _forward(self, start: int, end: int) -> None:
        if self._before["data"] or self._after["data"]:
            self._one_at_a_time("data", self.passes.forward, range(start, end + 1))
        else:
            self.passes.forward(start, end, self.settings)

    def _backward(self, start: int, end: int) -> None:
        if self._before["diff"] or self._after["diff"]:
            self._one_at_a_time("diff", self.passes.backward, range(start, end - 1, -1))
        else:
            self.passes.backward(end, start, self.settings)

    @property
    def _blobs(self) -> list[Blob]:
        return list(self.blobs.values())

    def _bottom_ids(self, layer: int) -> list[int]:
        return [self._blob_names.index(value.name) for value in self.graph.nodes[layer].bottoms]

    def _top_ids(self, layer: int) -> list[int]:
        return [self._blob_names.index(value.name) for value in self.graph.nodes[layer].tops]

    @property
    def _batch_size(self) -> int:
        return self._blobs[0].shape[0]

    def _one_at_a_time(self, part: Part, run: Callable[[int, int, Settings], None], indices: range) -> None:
        for index in indices:
            for callback in self._before[part]:
                callback(index)
            run(index, index, self.settings)
            for callback in self._after[part]:
                callback(index)

    def _index(self, layer: str | None, default: int) -> int:
        if layer is not None and layer not in self.layer_dict:
            raise CaffeError(f"there is no layer '{layer}'{suggestion(layer, self.layer_dict)}")
        return default if layer is None else self._layer_names.index(layer)

    def _blobs_to_return(self, usual: list[str], extra: Iterable[str] | None) -> list[str]:
        names = [*usual, *extra] if extra else usual
        for name in names:
            if name not in self.blobs:
                raise CaffeError(f"there is no blob '{name}'{suggestion(name, self.blobs)}")
        return names

    def _assign(self, part: Part, arrays: Mapping[str, Array], names: Sequence[str], what: str) -> None:
        if arrays and arrays.keys() != set(names):
            raise CaffeError(f"the arrays given are {sorted(arrays)}, but the {what} are {sorted(names)}")
        for name, given in arrays.items():
            blob, array = self.blobs[name], _as_array(given)
            shape = array.shape
            if shape != blob.shape and (shape[:1] != blob.shape[:1] or not _broadcasts(shape, blob.shape)):
                found, needed = shape_text(shape), shape_text(blob.shape)
                raise CaffeError(f"the array for '{name}' is {found}, but the blob is {needed}")
            blob.assign(part, array)


def _by_type(arguments: Iterable[object], **named: Any) -> list[Any]:
    """The phase, level, stages and weights. Positional ones are told apart by type, since pycaffe has two orders."""
    for argument in arguments:
        if isinstance(argument, numbers.Integral):
            name = "phase" if named["phase"] is None else "level"
        else:
            name = "weights" if isinstance(argument, str | os.PathLike) else "stages"
        if argument is not None:
            require(named[name] is None, f"Net was given its {name} twice: {named[name]!r} and {argument!r}")
            named[name] = argument
    return list(named.values())


def _as_array(given: Any) -> Array:
    """NumPy's array or, for any library's array on a GPU, CuPy's view of it."""
    if isinstance(given, np.ndarray):
        return given
    on_gpu = hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] == DLPACK_CUDA
    return cuda.cupy().from_dlpack(given) if on_gpu else np.asarray(given)


def _copies(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def _broadcasts(shape: Shape, target: Shape) -> bool:
    from_right = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in from_right)


def with_state(definition: NetParameter, phase: int, level: int | None, stages: Sequence[str] | None) -> NetParameter:
    """A copy of the definition, with this phase and level, and these stages added to its own."""
    result = NetParameter()
    result.CopyFrom(definition)
    result.state.phase = TRAIN if phase == TRAIN else TEST
    result.state.level = level or 0
    result.state.stage.extend(stages or ())
    return result
