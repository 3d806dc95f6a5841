"""From a kernel's Python function to an object file with one C function.

That is `int64 name(job's address, task, tasks, scratch)`, and it needs neither Python nor Numba to run.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core import config
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_constant
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable

from caffe_kernels.cpu.jit import language, target
from caffe_kernels.cpu.jit.lowering import FLOATS, I64, LONGS, WidthType
from caffe_kernels.encoding import field_types
from caffe_kernels.jobs import Floats, Job, OtherValues, Values, Words

# Nothing in a kernel allocates or raises.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_LEAVES: dict[Any, Any] = {
    int: types.int64,
    float: types.float32,
    Floats: FLOATS,
    Values: FLOATS,
    OtherValues: FLOATS,
    Words: types.CPointer(types.uint32),
    language.Longs: LONGS,
}

lower_constant(WidthType)(lambda context, builder, kind, width: I64(int(width)))


@contextmanager
def _without_runtime_unrolling() -> Iterator[None]:
    """A kernel's loops are short, and unrolling one of unknown length costs more to set up than it saves.

    The option belongs to the process, so the user's own Numba code must not be compiled meanwhile.
    """
    with global_compiler_lock:
        llvm.set_option("caffe-py", "-unroll-runtime=false")
        try:
            yield
        finally:
            llvm.set_option("caffe-py", "-unroll-runtime=true")


@contextmanager
def _with_default_settings() -> Iterator[None]:
    """Kernels are cached for all later runs, so Numba's variables and its config file must not shape them.

    The settings and the code generator belong to the process, and the user's own Numba code gets them back.
    """
    with global_compiler_lock:
        context = cpu_target.target_context
        with redirect_stdout(sys.stderr):  # Those settings may ask for dumps.
            context.refresh()  # What Numba sets up only once must follow the user's settings.
        settings, generator = dict(vars(config)), context.codegen()
        ours = {"CPU_NAME": target.NAME, "CPU_FEATURES": target.FEATURES, "NUM_THREADS": config.NUMBA_NUM_THREADS}
        try:
            config._env_reloader.process_environ({f"NUMBA_{name}": value for name, value in ours.items()})
            config.reload_config = lambda: None  # Each compilation would read the environment again.
            context._internal_codegen = _code_generator()
            yield
        finally:
            vars(config).update(settings)
            context._internal_codegen = generator


@functools.cache
def _code_generator() -> JITCPUCodegen:
    return JITCPUCodegen("caffe-py")


@_with_default_settings()
@_without_runtime_unrolling()
def compile_kernel(function: Callable[..., Any], job: Job, name: str) -> bytes:
    while language.HELPERS:
        register_jitable(forceinline=True, **_OPTIONS)(language.HELPERS.pop())
    body, decode = numba.njit(forceinline=True, **_OPTIONS)(function), _decoder(_numba_type(type(job), job))

    def entry(address: int, task: int, tasks: int, scratch: Floats) -> Any:
        return body(decode(address), task, tasks, scratch)

    signature = (types.int64, types.int64, types.int64, FLOATS)
    compiled = numba.njit(signature, **_OPTIONS)(entry)
    inner = compiled.overloads[signature].fndesc.mangled_name
    return _emit(compiled.inspect_llvm(signature), inner, name)


def _numba_type(kind: type, value: Any) -> Any:
    if kind is language.Width:
        return WidthType(int(value))
    if isinstance(value, tuple):
        return types.NamedTuple(tuple(map(_numba_type, field_types(kind).values(), value)), kind)
    return _LEAVES[kind]


def _decoder(job_type: Any) -> Any:
    """The reverse of `encoding.encode`, inside a kernel."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def read(kind: Any, slots: Iterator[int]) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(member, slots) for member in kind])
            slot = builder.add(arguments[0], I64(next(slots)))
            return builder.load(builder.inttoptr(slot, context.get_value_type(kind).as_pointer()))

        return read(job_type, itertools.count(0, 8))

    return intrinsic(lambda typing_context, address: (job_type(types.int64), generate))


def _emit(source: str, inner: str, name: str) -> bytes:
    """Wrap a function of Numba's calling convention, which passes a result and an exception by pointer."""
    module = llvm.parse_assembly(f"""{source}
        define i64 @{name}(i64 %job, i64 %task, i64 %tasks, ptr %scratch) {{
            %result = alloca i64
            %exception = alloca ptr
            call i32 @"{inner}"(ptr %result, ptr %exception, i64 %job, i64 %task, i64 %tasks, ptr %scratch)
            %value = load i64, ptr %result
            ret i64 %value
        }}""")
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != name:
            symbol.linkage = "internal"
    machine = target.machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)
