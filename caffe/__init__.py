"""Caffe's Python interface, under pycaffe's names."""

from caffe.graph import Gradients
from caffe.net import Net
from caffe_core import Blob, SyncedMemory, Timer, set_device, set_mode_cpu, set_mode_gpu, set_random_seed, set_threads
from caffe_layers import LAYER_TYPES
from caffe_layers.python.base import PythonLayer as Layer
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.schema import TEST, TRAIN

__all__ = [
    "TEST",
    "TRAIN",
    "Blob",
    "CaffeError",
    "Gradients",
    "Layer",
    "Net",
    "SyncedMemory",
    "Timer",
    "layer_type_list",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_random_seed",
    "set_threads",
]


def layer_type_list() -> list[str]:
    return sorted(LAYER_TYPES)
