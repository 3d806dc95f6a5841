"""Listing cuDNN's engines for one convolution, in its heuristics' order, without those that lose precision."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from caffe_core import Array, Shape, cuda
from caffe_core.ops import Window
from caffe_core.synced_memory import address
from caffe_kernels.backend import Launch
from caffe_kernels.cuda.cudnn import api
from caffe_kernels.cuda.cudnn.api import CudnnError, Descriptor, Kind
from caffe_kernels.cuda.runtime.dependencies import TrackedLaunch

_WORKSPACE_SHARE = 1 / 16  # of the GPU's memory, at most; the fastest engines for large layers need gigabytes
_MAX_CONFIGS = 48


class Problem(NamedTuple):
    """A convolution of channels-last float32 tensors. A forward one may then add z, add a bias b, and apply a ReLU."""

    gpu: int
    kind: Kind
    x: Shape
    w: Shape
    y: Shape
    window: Window
    tf32: bool
    addend: bool = False
    bias: bool = False
    relu: bool = False


class Choice(NamedTuple):
    """Identifies an engine across runs, by its rank in the list of one of cuDNN's heuristics."""

    heuristic: int
    rank: int


class Engine:
    def __init__(self, problem: Problem, config: Descriptor) -> None:
        self.handle = api.handle(problem.gpu)
        self.result = {Kind.FORWARD: "y", Kind.BACKWARD_DATA: "x", Kind.BACKWARD_FILTER: "w"}[problem.kind]
        self.plan = Descriptor(Kind.PLAN, handle=self.handle, config=config)
        (self.workspace_bytes,) = self.plan.numbers("workspace_size")

    def bind(self, arrays: Mapping[str, Array], workspace: Array) -> Launch:
        """The keys of `arrays` are the tensors' letters in Problem: x, w, y, z and b."""
        ids, pointers = list(map(ord, arrays)), list(map(address, arrays.values()))
        pack = Descriptor(Kind.VARIANT_PACK, ids=ids, pointers=pointers, workspace=address(workspace))
        run = functools.partial(api.execute, self.handle, self.plan, pack)
        return TrackedLaunch(run, list(arrays.values()), [arrays[self.result], workspace])


@functools.lru_cache(maxsize=4096)
def engine(problem: Problem, choice: Choice) -> Engine:
    return Engine(problem, _configs(problem, choice.heuristic)[choice.rank])


def usable_engines(problem: Problem) -> Iterator[tuple[Choice, Engine]]:
    """The fallback heuristic's engines are slow, so they are listed only if the usual heuristic has none."""
    max_bytes = _WORKSPACE_SHARE * cuda.cupy().cuda.Device(problem.gpu).mem_info[1]
    for mode in (api.HEURISTIC_A, api.HEURISTIC_FALLBACK):
        found = False
        for rank, config in enumerate(_configs(problem, mode)):
            with contextlib.suppress(CudnnError):
                if (built := Engine(problem, config)).workspace_bytes <= max_bytes:
                    found = True
                    yield Choice(mode, rank), built
        if found:
            return


@functools.lru_cache(maxsize=8)
def _configs(problem: Problem, mode: int) -> list[Descriptor]:
    inexact = {api.DOWN_CONVERT_INPUTS, api.REDUCED_PRECISION_REDUCTION, api.WINOGRAD_13X13}
    inexact |= set() if problem.tf32 else {api.TENSOR_CORE}

    def suits(config: Descriptor) -> bool:
        (candidate,) = config.descriptors("engine", Kind.ENGINE, 1)
        compiles = api.RUNTIME_COMPILATION in candidate.numbers("behavior_notes")  # It takes most of a second.
        return not compiles and inexact.isdisjoint(candidate.numbers("numerical_notes"))

    graph = Descriptor(Kind.GRAPH, handle=api.handle(problem.gpu), operations=_operations(problem))
    try:
        heuristic = Descriptor(Kind.HEURISTIC, graph=graph, mode=mode)
        return list(filter(suits, heuristic.descriptors("results", Kind.ENGINE_CONFIG, _MAX_CONFIGS)))
    except CudnnError:  # That is how a heuristic says that it knows no engine for the graph.
        return []


def _operations(problem: Problem) -> list[Descriptor]:
    window = problem.window
    geometry = {"pad_before": window.pad, "pad_after": window.pad, "dilation": window.dilation, "stride": window.stride}
    convolution = Descriptor(Kind.CONVOLUTION, precision=api.FLOAT32, mode=api.CROSS_CORRELATION, axes=2, **geometry)
    stages: list[tuple[int, dict[str, Descriptor]]] = []
    if problem.addend:
        stages.append((api.ADD, {"b": _tensor("z", problem.y)}))
    if problem.bias:
        stages.append((api.ADD, {"b": _tensor("b", (1, 1, 1, problem.y[3]))}))
    if problem.relu:
        stages.append((api.RELU, {}))
    results = [_tensor(str(index), problem.y, virtual=True) for index in range(len(stages))] + [_tensor("y", problem.y)]
    tensors = {"x": _tensor("x", problem.x), "w": _tensor("w", problem.w), "y": results[0]}
    operations = [Descriptor(problem.kind, alpha=1.0, beta=0.0, convolution=convolution, **tensors)]
    for (mode, operand), x, y in zip(stages, results, results[1:], strict=False):
        pointwise = Descriptor(Kind.POINTWISE, mode=mode, precision=api.FLOAT32)
        operations.append(Descriptor(Kind.POINTWISE_OPERATION, op=pointwise, x=x, y=y, **operand))
    return operations


def _tensor(letter: str, shape: Shape, virtual: bool = False) -> Descriptor:
    """cuDNN lists the axes as NCHW whatever their order in memory."""
    count, height, width, channels = shape
    strides = (height * width * channels, 1, width * channels, channels)
    axes = {"shape": (count, channels, height, width), "strides": strides}
    return Descriptor(Kind.TENSOR, id=ord(letter), type=api.FLOAT32, **axes, alignment=16, virtual=virtual)
