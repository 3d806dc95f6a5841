"""Runs a net on seeded values through pycaffe's names alone, so that it serves both Caffes.

Under BVLC Caffe's own Python (3.6 will do), `python procedure.py NETS OUT.npz` records the nets of a file.
There each net follows a line `# case: NAME`, and has `# phase: TRAIN` if that is its phase.
An input's name picks its values: label_<n> holds integers below n, pos* is positive, cont* is 0 or 1.
"""

import multiprocessing
import os
import re
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

os.environ.setdefault("GLOG_minloglevel", "2")
import caffe

SAMPLE = 200  # values kept of each array


def read_cases(path):
    pieces = re.split(r"(?m)^# case: (.*)\n", Path(path).read_text())
    return {pieces[index]: pieces[index + 1] for index in range(1, len(pieces), 2)}


def rng(*key):
    return np.random.RandomState(zlib.crc32(repr(key).encode()))


def input_values(name, shape, seed=0):
    r, label = rng("input", name, seed), re.match(r"label_(\d+)", name)
    if label:
        return r.randint(int(label.group(1)), size=shape)
    if name.startswith("cont"):
        return r.uniform(size=shape) > 0.3
    return r.uniform(0.2, 1.5, size=shape) if name.startswith("pos") else r.standard_normal(shape)


def param_values(layer, kind, index, shape, seed=0):
    r = rng("param", layer, index, seed)
    if kind == "BatchNorm":
        return [0.2 * r.standard_normal(shape), r.uniform(1.5, 3, shape), np.full(shape, 2.0)][index]
    if kind in ("Scale", "PReLU") and index == 0:
        return r.uniform(0.4, 0.9, shape)
    return r.uniform(-1, 1, shape) * (np.sqrt(4.5 / np.prod(shape[1:])) if len(shape) > 1 else 0.2)


def load(text, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.prototxt")
        path.write_text(text)
        net = caffe.Net(str(path), caffe.TRAIN if "# phase: TRAIN" in text else caffe.TEST, **options)
    for layer, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            values = param_values(layer, net.layer_dict[layer].type, index, blob.data.shape)
            blob.data[...] = np.float32(values)
    for name in net.inputs:
        net.blobs[name].data[...] = np.float32(input_values(name, net.blobs[name].data.shape))
    return net


def results(text, **options):
    """A sample of every blob after a forward pass, and of the gradients after a backward pass if there is one."""
    net = load(text, **options)
    net.forward()
    found = {
        "data " + name: summary(blob.data)
        for name, blob in net.blobs.items()
        if name not in net.inputs and "_split_" not in name
    }
    params = {f"{layer}[{index}]": blob for layer, blobs in net.params.items() for index, blob in enumerate(blobs)}
    found.update(
        {
            "data " + name: summary(blob.data)
            for name, blob in params.items()
            if net.layer_dict[name[:-3]].type == "BatchNorm"
        }
    )
    if "force_backward" in text or any(net.blob_loss_weights.values()):
        for name in net.outputs if "force_backward" in text else ():
            if not net.blob_loss_weights[name]:
                net.blobs[name].diff[...] = np.float32(rng("diff", name).standard_normal(net.blobs[name].data.shape))
        net.backward()
        forced = net.inputs if "force_backward" in text else []  # Otherwise Caffe may leave scratch in them.
        graded = {name: net.blobs[name] for name in forced if not name.startswith(("label", "cont"))}
        found.update({"diff " + name: summary(blob.diff) for name, blob in [*graded.items(), *params.items()]})
    return found


def summary(array):
    """The number of axes, the shape, and then some values."""
    flat = array.ravel()
    picked = flat if flat.size <= SAMPLE else flat[rng("sample").randint(flat.size, size=SAMPLE)]
    return np.concatenate([[array.ndim], array.shape, picked]).astype(np.float32)


def record(nets, out):
    """Caffe aborts on a net that it cannot run, so each has a process of its own. Those are left out."""
    recorded = {}
    for name, text in read_cases(nets).items():
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.Process(target=lambda pipe, net: pipe.send(results(net)), args=(sender, text))
        process.start()
        sender.close()
        try:
            recorded.update({name + "|" + key: values for key, values in receiver.recv().items()})
        except EOFError:
            print("Caffe cannot run", name, file=sys.stderr)
        process.join()
    np.savez_compressed(out, **recorded)


if __name__ == "__main__":
    record(*sys.argv[1:])
