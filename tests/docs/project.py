"""A user's folder, with a small file for each name that the examples mention."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import caffe
from caffe_layers.data import samples
from tests.docs.pages import blocks
from tests.solvers.support import classifier, make_solver
from tests.support import ROOT, conv, dense, inputs, layer, make_net, normal

IMAGE = inputs(data=(1, 3, 6, 6))


def write_project():
    """Into the working directory."""
    shutil.copytree(ROOT / "examples", "examples")
    write_inputs()
    write_training_run()
    write_detector()
    write_net("deploy.prototxt", IMAGE, conv("data", "conv", 4), dense("conv", "scores", 13))
    write_blobs()
    write_net("train.prototxt", layer("AnnotatedData", "", "data label"), conv("data", "conv", 4))
    write_net("old.prototxt", "input: 'x' input_dim: [1, 1, 2, 2] layers { type: RELU bottom: 'x' top: 'y' }")
    write_net("offset.prototxt", *blocks("checking.md", "prototxt"))
    Path("my_layers").mkdir()
    Path("my_layers/offset.py").write_text(*blocks("checking.md", "python"))
    for name in ("before.json", "after.json"):
        shutil.copy(ROOT / "tests/cli/lenet_0.1.0.json", name)


def write_net(name, *lines):
    Path(name).write_text("\n".join(lines))


def write_inputs():
    Path("images").mkdir()
    samples.write_images(Path("images"))
    shutil.move("images/images.txt", "train.txt")
    shutil.copytree("images", "photos")
    Image.open("images/0.png").save("street.jpg")
    np.save("x.npy", normal(2, 3, 6, 6))
    Path("names.txt").write_text("".join(f"class {index}\n" for index in range(13)))


def write_training_run():
    """The snapshots are named as if the run had been long."""
    samples.write_lmdb(Path())
    solver = make_solver("max_iter: 4 snapshot_prefix: 'snapshots/net'", classifier())
    solver.step(2)
    solver.snapshot()
    for name in ("snapshots/net_iter_500.solverstate", "snapshots/net_iter_5000.solverstate"):
        shutil.copy("snapshots/net_iter_2.solverstate", name)
    for name in ("snapshots/net_iter_10000.caffemodel", "net.caffemodel", "pretrained.caffemodel"):
        solver.net.save(name)


def write_blobs():
    net = caffe.Net("deploy.prototxt", caffe.TEST, weights="net.caffemodel")
    blobs = net.forward_all(list(net.blobs), data=np.load("x.npy"))
    for name in ("expected.npz", "a.npz", "b.npz"):
        np.savez(name, **blobs)


def write_detector():
    lines = [
        IMAGE,
        conv("data", "scores", 2, "kernel_size: 6"),
        conv("data", "offsets", 4, "kernel_size: 6"),
        layer("PriorBox", "scores data", "priors", "prior_box_param { min_size: 2 }"),
        layer("DetectionOutput", "offsets scores priors", "found", "detection_output_param { num_classes: 2 }"),
    ]
    write_net("ssd.prototxt", *lines)
    make_net(*lines).save("ssd.caffemodel")
