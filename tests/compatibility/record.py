"""Records what a release wrote and documented, for later versions to be tested against.

Run it from the root of that release's checkout, so that it imports the release's own code:

    PYTHONPATH=.:layers:prototxt python PATH/TO/record.py PATH/TO/v0.2.0
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np

import caffe
from caffe_cli.main import main
from caffe_layers.data import samples
from tests.docs.pages import PAGES, RUNNABLE, blocks, commands, help_examples, text
from tests.support import ROOT, conv, dense, layer

# A resumed run matches the original only if every part of the state is restored: the position in the shuffled
# data, Dropout's and DummyData's random state, Adam's history and the step of the learning rate.
NET = [
    layer("HDF5Data", "", "data label", "hdf5_data_param { source: 'hdf5.txt' shuffle: true batch_size: 5 }"),
    conv("data", "conv", 2, "kernel_size: 3 stride: 2"),
    layer("Dropout", "conv", "dropped"),
    dense("dropped", "scores", 4),
    layer("DummyData", "", "noise", "dummy_data_param { shape { dim: [5, 4] } data_filler { type: 'gaussian' } }"),
    layer("Eltwise", "scores noise", "noisy"),
    layer("SoftmaxWithLoss", "noisy label", "loss"),
]
SOLVER = (
    "net: 'net.prototxt' type: 'Adam' momentum: 0.9 base_lr: 0.05 lr_policy: 'multistep' stepvalue: 2 gamma: 0.5\n"
    "snapshot_prefix: 'net' snapshot_diff: true\n"
)
REPORTS = [
    "time net.prototxt --iterations 5 --json time.json",
    "time net.prototxt --iterations 5 --forward-only --batch-size 1,2 --json sweep.json",
    "time net.prototxt --iterations 5 --no-fuse --json unfused.json",
    "compare time.json unfused.json --json compare.json",
    "inspect net.prototxt --json inspect.json",
    "test-layer net.prototxt --layer conv --json test-layer.json",
    "test net.prototxt --weights net_iter_4.caffemodel --iterations 2 --json test.json",
    "run net.prototxt --weights net_iter_4.caffemodel --input bars.h5 --blob scores --top 1 --json run.json",
    "device-query --json device-query.json",
]


def record_examples():
    written = [command for page in RUNNABLE for command in commands(page)]
    written += [example for name in main.commands for example in help_examples(name)]
    programs = [code for page in PAGES for code in blocks(page, "python")]
    examples = {
        "commands": list(dict.fromkeys(written)),
        "reports": REPORTS,
        "benchmarks": re.findall(r"python -m benchmarks\..*", text("performance.md")),
        "python": programs + re.findall(r"`(import caffe; .*)`", text("README.md")),
        "prototxt": [code for page in PAGES for code in blocks(page, "prototxt")],
    }
    Path("examples.json").write_text(json.dumps(examples, indent=1) + "\n")


def record_training():
    """Snapshots in both formats at iteration 4, with the values in memory then and three iterations later."""
    samples.write_hdf5(Path())
    Path("net.prototxt").write_text("\n".join(NET) + "\n")
    for kind in ("HDF5", "BINARYPROTO"):
        Path("solver.prototxt").write_text(f"{SOLVER}snapshot_format: {kind}\n")
        caffe.set_random_seed(7)
        solver = caffe.get_solver("solver.prototxt")
        solver.step(4)
        solver.snapshot()
    blobs = [blob for blobs in solver.net.params.values() for blob in blobs]
    expected = {"weights": flat(blob.data for blob in blobs), "diffs": flat(blob.diff for blob in blobs)}
    expected["history"] = flat(blob.data for blob in solver._updater.history)
    solver.step(3)
    expected["later_weights"] = flat(blob.data for blob in blobs)
    expected |= {f"later_{name}": solver.net.blobs[name].data for name in ("label", "noise")}
    np.savez("expected.npz", **expected)


def flat(arrays):
    return np.concatenate([array.ravel() for array in arrays])


if __name__ == "__main__":
    assert Path.cwd() == ROOT.resolve() == Path(caffe.__file__).resolve().parent.parent
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    record_examples()
    record_training()
    for report in REPORTS:
        main(shlex.split(report), standalone_mode=False)
