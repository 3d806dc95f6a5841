"""A program that uses caffe, and prints which of its own settings differ afterwards. Run it in an empty folder."""

import ctypes
import gc
import json
import locale
import logging
import os
import random
import resource
import signal
import sys
import threading
import warnings
from pathlib import Path

import h5py
import numpy as np
import threadpoolctl
from PIL import Image, ImageFile


def settings(on_gpu):
    loggers = [logging.getLogger(name) for name in ("", "caffe", "caffe.solver", "PIL", "h5py", "numba")]
    found = {
        "environment": dict(os.environ),
        "process": (Path.cwd(), os.sched_getaffinity(0), os.nice(0), locale.setlocale(locale.LC_ALL)),
        "loggers": [(each.level, each.propagate, each.handlers) for each in loggers],
        "warnings": (warnings.filters, warnings.showwarning),
        "numpy": (np.geterr(), np.get_printoptions(), np.getbufsize()),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2:]),  # noqa: NPY002
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, sys.gettrace(), sys.stdout, sys.stderr),
        "interpreter": (sys.path, sys.getrecursionlimit(), sys.getswitchinterval(), threading.stack_size()),
        "limits": [resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")],
        "collector": (gc.isenabled(), gc.get_threshold(), gc.callbacks, gc.get_freeze_count()),
        "blas": threadpoolctl.threadpool_info()[0]["num_threads"],
        "floats": (np.float32(1e-38) / np.float32(4) > 0, ctypes.CDLL("libm.so.6").fegetround()),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, Image.core.get_blocks_max()),
        "h5py": (h5py.get_config().track_order, h5py.get_config().bool_names),
    }
    if on_gpu:
        import cupy

        pool = cupy.get_default_memory_pool()
        found["cupy"] = (
            cupy.cuda.get_allocator(),
            pool.get_limit(),
            cupy.cuda.Device(),
            cupy.cuda.get_current_stream(),
        )
    return {name: repr(value) for name, value in found.items()}


def use_caffe(on_gpu):
    import caffe
    from caffe_layers.data import samples
    from tests.solvers.support import classifier, make_solver

    if on_gpu:
        caffe.set_mode_gpu()
    for write in (samples.write_lmdb, samples.write_windows, samples.write_hdf5):
        write(Path())
    for source in ("Data", "ImageData", "HDF5Data"):
        solver = make_solver("snapshot_format: HDF5", classifier(source))
        solver.step(3)
        solver.snapshot()
        solver.restore("solver_iter_3.solverstate.h5")
    return solver


def large_blocks_are_mapped():
    """glibc notes in the word before a block whether it came from mmap, as this one does at the usual threshold."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    blocks = [libc.malloc(24 << 20) for _ in range(8)]  # The first ones may fit into free parts of the heap.
    return bool(ctypes.c_size_t.from_address(blocks[-1] - ctypes.sizeof(ctypes.c_size_t)).value & 2)


if __name__ == "__main__":
    on_gpu = sys.argv[1] == "gpu"
    logging.getLogger("caffe.solver").addHandler(logging.NullHandler())
    logging.getLogger("caffe.solver").setLevel(logging.ERROR)
    before = settings(on_gpu)
    solver = use_caffe(on_gpu)
    after = settings(on_gpu)
    changed = {name: [before[name], after[name]] for name in before if before[name] != after[name]}
    print(json.dumps({"changed": changed, "large blocks are mapped": large_blocks_are_mapped()}))
