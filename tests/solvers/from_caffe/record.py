"""Makes this folder's recordings with BVLC Caffe. Run it here, under that Caffe's Python:

    python record.py ../../../examples/data/lmdb

`python record.py SOLVER STATE STEPS` resumes a snapshot instead, and saves the weights as resumed.npy.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import caffe

STEPS, SNAPSHOT = 8, 3  # After three batches the data starts over, as it does when Caffe resumes.
COMMON = f'net: "net.prototxt" max_iter: {STEPS} test_iter: 2 test_interval: 7 snapshot_prefix: "caffe" '


def solvers(folder):
    return {
        line.partition(":")[0]: COMMON + line.partition(":")[2]
        for line in (folder / "solvers.txt").read_text().splitlines()
    }


def flat(net, part="data"):
    return np.concatenate([getattr(blob, part).ravel() for blobs in net.params.values() for blob in blobs])


def solver_for(text):
    Path("solver.prototxt").write_text(text)
    solver = caffe.get_solver("solver.prototxt")
    Path("solver.prototxt").unlink()
    solver.net.copy_from("start.caffemodel")
    return solver


def record(database):
    shutil.copytree(database, "lmdb")
    caffe.set_random_seed(1)
    caffe.Net("net.prototxt", caffe.TRAIN).save("start.caffemodel")
    recorded = {}
    for name, text in solvers(Path()).items():
        solver, weights = solver_for(text), []
        for _ in range(STEPS):
            solver.step(1)
            weights.append(flat(solver.net))
        recorded[name], recorded[f"{name} diffs"] = weights, flat(solver.net, "diff")
        recorded[f"{name} test"] = solver.test_nets[0].blobs["third"].data.copy()
    np.savez_compressed("steps.npz", **recorded)
    for kind in ("BINARYPROTO", "HDF5"):
        solver = solver_for(f"{solvers(Path())['adam']} snapshot_format: {kind}")
        solver.step(SNAPSHOT)
        solver.snapshot()
    shutil.rmtree("lmdb")


def resume(path, state, steps):
    solver = caffe.get_solver(path)
    solver.restore(state)
    solver.step(int(steps))
    np.save("resumed.npy", flat(solver.net))


if __name__ == "__main__":
    (record if len(sys.argv) == 2 else resume)(*sys.argv[1:])
