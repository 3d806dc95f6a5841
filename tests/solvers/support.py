"""Short ways to write solvers and to run the command in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from caffe.solvers import get_solver
from caffe_prototxt.weights import read_weights
from tests.support import ROOT, conv, dense, inputs, layer

REGRESSION = [inputs(x=(3, 4), target=(3, 2)), dense("x", "y", 2), layer("EuclideanLoss", "y target", "loss")]
SOURCES = {
    "Data": "data_param {{ source: 'lmdb' backend: LMDB batch_size: {} }} {}",
    "ImageData": "image_data_param {{ source: 'images.txt' shuffle: true rand_skip: 5 batch_size: {} }} {}",
    "HDF5Data": "hdf5_data_param {{ source: 'hdf5.txt' shuffle: true batch_size: {} }}",
    "WindowData": "window_data_param {{ source: 'windows.txt' scale: 0.01 batch_size: {} }} {}",
}
TRANSFORM = "transform_param { crop_size: 6 mirror: true scale: 0.01 mean_value: 60 }"
SETTINGS = "net: 'net.prototxt' base_lr: 0.02 lr_policy: 'fixed' random_seed: 3"


def classifier(source="Data", batch=5, between=""):
    return [
        layer(source, "", "data label", SOURCES[source].format(batch, TRANSFORM)),
        conv("data", "conv", 4),
        between,
        dense("conv", "scores", 13),
        layer("SoftmaxWithLoss", "scores label", "loss"),
    ]


def write(settings="", layers=None, base=SETTINGS):
    Path("net.prototxt").write_text("\n".join(layers or classifier()), encoding="utf-8")
    Path("solver.prototxt").write_text(f"{base} {settings}", encoding="utf-8")
    return "solver.prototxt"


def make_solver(settings="", layers=None, base=SETTINGS, **options):
    return get_solver(write(settings, layers, base), **options)


def weights_of(net, part="data"):
    blobs = (blob for layer in net.params.values() for blob in layer)
    return np.concatenate([(blob.cpu_data() if part == "data" else blob.cpu_diff()).ravel() for blob in blobs])


def saved_weights(path):
    return np.concatenate([blob.data.ravel() for blobs in read_weights(path).values() for blob in blobs])


def start(*arguments, before=(), program=("-m", "caffe_cli"), **options):
    path = os.pathsep.join(str(ROOT / folder) for folder in (".", "layers", "prototxt"))
    command = [*before, sys.executable, *program, *map(str, arguments)]
    options = {"stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path, "GLOG_minloglevel": "0"}, **options)


def finish(process, status=0):
    try:
        _, log = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, log
    return log
