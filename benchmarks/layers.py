"""Time every layer type, and the data layers' images a second, beside BVLC Caffe on the CPU.

    python benchmarks/layers.py PYTHON_WITH_BVLC_CAFFE [NAME ...]

Both sides run a net of one layer in `pycaffe_timer.py`. Ours then spends time on copies into and out of its
plan, which a layer inside a net does not, so the speed-up is that of its own row in `caffe-py time`.
It exits with 1 if a speed-up is below its target.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import lmdb
import numpy as np
from PIL import Image

from caffe_cli.lone_layer import describe_layer, lone_net
from caffe_prototxt.schema import Datum

MAP, SMALL, SCORES = (16, 64, 56, 56), (16, 32, 28, 28), (256, 1000)
NEURONS = ["AbsVal", "BNLL", "Dropout", "ELU", "Exp", "Log", "PReLU", "ReLU", "Sigmoid", "TanH", "Threshold"]
# For each name: the type's parameters, the bottoms' shapes and the number of tops.
LAYERS = {name: ("", [MAP], 1) for name in [*NEURONS, "BatchNorm", "Bias", "LRN", "MVN", "Scale", "Softmax"]} | {
    "Accuracy": ("top_k: 5", [SCORES, SCORES[:1]], 1),
    "ArgMax": ("top_k: 5", [SCORES], 1),
    "ArgMax by pixel": ("axis: 1", [MAP], 1),
    "BatchReindex": ("", [MAP, (16,)], 1),
    "Concat": ("", [MAP, MAP], 1),
    "ContrastiveLoss": ("", [SCORES, SCORES, SCORES[:1]], 1),
    "Convolution": ("num_output: 64 kernel_size: 3", [MAP], 1),
    "Convolution in 3-D": ("num_output: 32 kernel_size: 3", [(4, 16, 8, 28, 28)], 1),
    "Crop": ("offset: 2", [MAP, (1, 1, 48, 48)], 1),
    "Deconvolution": ("num_output: 32 kernel_size: 4 stride: 2", [SMALL], 1),
    "Deconvolution to 3": ("num_output: 3 kernel_size: 4 stride: 2", [(4, 256, 56, 56)], 1),
    "Deconvolution by 32": ("num_output: 21 kernel_size: 64 stride: 32", [(1, 21, 16, 16)], 1),
    "Eltwise": ("", [MAP, MAP], 1),
    "Eltwise MAX": ("operation: MAX", [MAP, MAP], 1),
    "Eltwise PROD": ("operation: PROD", [MAP, MAP], 1),
    "Embed": ("input_dim: 10000 num_output: 512", [(35, 64)], 1),
    "EuclideanLoss": ("", [MAP, MAP], 1),
    "HingeLoss": ("", [SCORES, SCORES[:1]], 1),
    "Im2col": ("kernel_size: 3", [SMALL], 1),
    "InfogainLoss": ("", [(256, 100), (256,), (100, 100)], 1),
    "InnerProduct": ("num_output: 1000", [(64, 4096)], 1),
    "LRN within": ("norm_region: WITHIN_CHANNEL", [MAP], 1),
    "LSTM": ("num_output: 256", [(35, 32, 256), (35, 32)], 1),
    "MultinomialLogisticLoss": ("", [SCORES, SCORES[:1]], 1),
    "Pooling": ("kernel_size: 3 stride: 2", [MAP], 1),
    "Pooling with positions": ("kernel_size: 2 stride: 2", [MAP], 2),
    "Power": ("power: 2 scale: 0.5", [MAP], 1),
    "Reduction": ("axis: 1 operation: SUMSQ", [MAP], 1),
    "RNN": ("num_output: 256", [(35, 32, 256), (35, 32)], 1),
    "SigmoidCrossEntropyLoss": ("", [SCORES, SCORES], 1),
    "Slice": ("", [MAP], 2),
    "SoftmaxWithLoss": ("", [SCORES, SCORES[:1]], 1),
    "SoftmaxWithLoss by pixel": ("", [(4, 21, 128, 128), (4, 128, 128)], 1),
    "SPP": ("pyramid_height: 3", [SMALL], 1),
    "Tile": ("tiles: 2", [MAP], 1),
}
CROPPED = "transform_param { crop_size: 227 mirror: true mean_value: [104, 117, 123] }"
# For each name: the type's parameters, and the speed-up that is asked of it.
SOURCES = {
    "Data raw": (f"data_param {{ source: 'raw' backend: LMDB batch_size: 64 }} {CROPPED}", 2),
    "Data raw, small": ("data_param { source: 'small' backend: LMDB batch_size: 100 } transform_param { scale: 2 }", 2),
    "Data JPEG": (f"data_param {{ source: 'jpeg' backend: LMDB batch_size: 64 }} {CROPPED}", 1),
    "HDF5Data": ("source: 'hdf5.txt' batch_size: 64", 2),
    "ImageData": (f"image_data_param {{ source: 'list' batch_size: 64 new_height: 256 new_width: 256 }} {CROPPED}", 1),
}


def write_data(folder: Path) -> None:
    rng = np.random.default_rng(0)
    photo = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize((500, 375))
    photo.save(folder / "photo.jpg", quality=90)
    photo.resize((256, 256)).save(folder / "square.jpg", quality=90)
    (folder / "list").write_text("photo.jpg 0\n" * 100)
    records = {
        "raw": Datum(channels=3, height=256, width=256, data=rng.bytes(3 * 256 * 256)),
        "small": Datum(channels=3, height=32, width=32, data=rng.bytes(3 * 32 * 32)),
        "jpeg": Datum(encoded=True, data=(folder / "square.jpg").read_bytes()),
    }
    for name, datum in records.items():
        with lmdb.open(str(folder / name), 1 << 30) as database, database.begin(write=True) as transaction:
            for index in range(1000):
                transaction.put(b"%08d" % index, datum.SerializeToString())
    for index in range(3):
        with h5py.File(folder / f"{index}.h5", "w") as file:
            file["data"], file["label"] = rng.random((1000, 3, 64, 64), np.float32), np.zeros(1000, np.float32)
    (folder / "hdf5.txt").write_text("0.h5\n1.h5\n2.h5\n")


def milliseconds(python: str, folder: Path, backward: bool) -> float:
    command = [python, str(Path(__file__).absolute().with_name("pycaffe_timer.py")), "net.prototxt", str(backward)]
    quiet = os.environ | {"GLOG_minloglevel": "2"}
    return json.loads(subprocess.run(command, cwd=folder, env=quiet, check=True, stdout=subprocess.PIPE).stdout)


def row_milliseconds(folder: Path) -> float:
    command = [sys.executable, "-m", "caffe_cli", "time", "net.prototxt", "--iterations", "9", "--json", "-"]
    steps = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)["steps"]
    return sum(
        step[way]["median"] for step in steps if step["layers"] for way in ("forward_ms", "backward_ms") if step[way]
    )


def main(reference: str, *names: str) -> int:
    work = {name: (*layer, 1) for name, layer in LAYERS.items()}
    work |= {name: (param, [], 2, target) for name, (param, target) in SOURCES.items()}
    print("| Layer | BVLC Caffe, ms | As a whole net, ms | Its row, ms | Speed-up |\n|---|--:|--:|--:|--:|")
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        write_data(folder := Path(temporary))
        for name in names or work:
            param, shapes, tops, target = work[name]
            kind = name.split()[0]
            net = lone_net(describe_layer(kind, param, len(shapes), tops), shapes)
            backward = bool(shapes) and kind not in ("Accuracy", "ArgMax", "Threshold")
            if kind in ("BatchReindex", "Embed", "InfogainLoss"):  # Caffe aborts if these are forced.
                net.force_backward, net.layer[-1].loss_weight[0] = False, 1
            (folder / "net.prototxt").write_text(str(net))
            theirs, whole = (milliseconds(python, folder, backward) for python in (reference, sys.executable))
            ours = row_milliseconds(folder) if shapes else whole
            print(f"| {name} | {theirs:.3g} | {whole:.3g} | {ours:.3g} | {theirs / ours:.2f} |", flush=True)
            missed |= theirs / ours < target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
