"""Caffe's Python interface, under pycaffe's names."""

# ruff: noqa: F405
from typing import TYPE_CHECKING, Any

from caffe import draw, io, proto
from caffe.graph import Gradients
from caffe.image_nets import Classifier, Detector
from caffe.logs import init_log, log
from caffe.net import Net
from caffe.net_spec import NetSpec, layers, params, to_proto
from caffe_core import Blob, SyncedMemory, Timer, set_device, set_mode_cpu, set_mode_gpu, set_random_seed, set_threads
from caffe_layers import LAYER_TYPES
from caffe_layers.python.base import PythonLayer as Layer
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.schema import TEST, TRAIN

if TYPE_CHECKING:
    from caffe.solvers import *  # noqa: F403

__all__ = [
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "CaffeError",
    "Classifier",
    "Detector",
    "Gradients",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Solver",
    "SyncedMemory",
    "Timer",
    "draw",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "params",
    "proto",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "set_threads",
    "to_proto",
]

__version__ = "1.0.0"  # Scripts ask for the version of Caffe's interface, not of this package.


def layer_type_list() -> list[str]:
    return sorted(LAYER_TYPES)


def has_nccl() -> bool:
    """Whether pycaffe's class `NCCL` is there. It is not: several GPUs train through `caffe-py train`."""
    return False


def __getattr__(name: str) -> Any:
    """The solvers are loaded on first use, since most scripts do without."""
    if name not in __all__:
        raise AttributeError(f"module 'caffe' has no attribute '{name}'")
    from caffe import solvers

    return getattr(solvers, name)
