"""Kernels' machine code: compiled on first use, cached on disk, and loaded into this process."""

import functools
import gc
import hashlib
import inspect
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from caffe_core import random
from caffe_core.progress import report_progress
from caffe_kernels import geometry, jobs, rules, sizes
from caffe_kernels.cache import cached
from caffe_kernels.cpu.jit import target
from caffe_kernels.cpu.jit.language import Width
from caffe_prototxt.errors import CaffeError

_lock = threading.Lock()
_loaded: dict[str, tuple[int, llvm.ExecutionEngine]] = {}  # The engine owns the code's memory.
if hasattr(os, "register_at_fork"):  # A child could never finish what another thread was compiling.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def native_address(function: Callable[..., Any], job: jobs.Job) -> int:
    name = "_".join([function.__name__, *(str(int(field)) for field in job if isinstance(field, Width))])

    def compile_now() -> bytes:
        report_progress(f"Compiling the {name} kernel, once for this machine")
        try:
            from caffe_kernels.cpu.jit.compiler import compile_kernel
        except ValueError as error:
            raise CaffeError(f"Numba rejects a NUMBA_ variable or .numba_config.yaml: {error}") from error
        code = compile_kernel(function, job, f"caffe_{name}")
        gc.collect(0)  # Numba leaves tracebacks in cycles, and their frames hold the net that is being planned.
        return code

    with _lock:
        if name not in _loaded:
            code = cached("cpu", f"{name} {_fingerprint()}", compile_now)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[name] = engine.get_function_address(f"caffe_{name}"), engine
    return _loaded[name][0]


@functools.cache
def _fingerprint() -> str:
    """Everything that decides the machine code. Kernels share helpers, so each depends on every source."""
    sources = [
        *sorted(Path(__file__).parents[1].rglob("*.py")),
        *(Path(inspect.getfile(each)) for each in (jobs, random, rules, sizes, geometry)),
    ]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{digest} {target.TRIPLE} {target.NAME} {target.FEATURES} {llvm.llvm_version_info}"
