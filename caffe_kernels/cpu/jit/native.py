"""Kernels' machine code: compiled on first use, cached on disk, and loaded into this process."""

import functools
import gc
import hashlib
import importlib.util
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from caffe_core import random
from caffe_core.progress import report_progress
from caffe_kernels.cache import cached
from caffe_kernels.cpu.jit import target
from caffe_kernels.cpu.jit.language import Constexpr
from caffe_kernels.jobs import Job
from caffe_prototxt.errors import CaffeError

_lock = threading.Lock()
_loaded: dict[str, tuple[int, llvm.ExecutionEngine]] = {}  # The engine owns the code's memory.
if hasattr(os, "register_at_fork"):  # A child could never finish what another thread was compiling.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def native_address(function: Callable[..., Any], job: Job) -> int:
    """The address of a kernel's code. Only the job's type and its Constexpr fields matter."""
    name = "_".join([function.__name__, *(str(int(field)) for field in job if isinstance(field, Constexpr))])

    def compile_now() -> bytes:
        report_progress(f"Compiling the {name} kernel, once for this machine")
        try:
            from caffe_kernels.cpu.jit.compiler import compile_kernel
        except ValueError as error:
            raise CaffeError(f"Numba rejects a NUMBA_ variable or .numba_config.yaml: {error}") from error
        code = compile_kernel(function, job, f"caffe_{name}")
        gc.collect(0)  # Numba leaves tracebacks in cycles, and their frames hold the net that is being planned.
        return code

    key = f"{function.__module__}.{name}"
    with _lock:
        if key not in _loaded:
            code = cached("cpu", f"{key} {fingerprint()}", compile_now)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[key] = engine.get_function_address(f"caffe_{name}"), engine
    return _loaded[key][0]


def sources() -> list[Path]:
    """The files that can decide machine code. Kernels share inline functions, so each depends on all the files."""
    back_end = Path(__file__).parents[1]
    return [*sorted(back_end.rglob("*.py")), *sorted(back_end.parent.glob("*.py")), Path(random.__file__)]


@functools.cache
def fingerprint() -> str:
    """The sources, the processor and the compiler. Numba's version is read from the name of its metadata folder."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources())).hexdigest()
    spec = importlib.util.find_spec("numba")  # Importing Numba, or even importlib.metadata, would slow a warm run.
    releases = Path(spec.origin).parents[1].glob("numba-*-info") if spec and spec.origin else ()
    compiler = sorted(folder.name for folder in releases), llvm.llvm_version_info
    return f"{digest} {target.TRIPLE} {target.NAME} {target.FEATURES} {compiler}"
