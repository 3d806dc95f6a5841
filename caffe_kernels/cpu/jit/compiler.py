"""Compiles a kernel's Python function to an object file, which needs neither Python nor Numba to run."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba import types

from caffe_kernels.cpu.jit import intrinsics, language, target  # noqa: F401 (importing intrinsics registers them)
from caffe_kernels.cpu.jit.numba_internals import FLOATS, LONGS, ConstexprType, PointerType, compile_to_ir
from caffe_kernels.encoding import field_types
from caffe_kernels.jobs import Floats, Job, OtherValues, Values, Words

_FIELD_TYPES: dict[Any, Any] = {
    int: types.int64,
    float: types.float32,
    Words: PointerType(types.uint32),
    language.Longs: LONGS,
    **dict.fromkeys([Floats, Values, OtherValues], FLOATS),
}


def compile_kernel(function: Callable[..., Any], job: Job, name: str) -> bytes:
    """The object file has one C function: `int64 name(job's address, task, tasks, scratch)`."""
    source, inner = compile_to_ir(function, _numba_type(type(job), job))
    # Numba's calling convention returns a result and an exception through pointers.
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


def _numba_type(kind: type, value: Any) -> Any:
    if kind is language.Constexpr:
        return ConstexprType(int(value))
    if isinstance(value, tuple):
        return types.NamedTuple(tuple(map(_numba_type, field_types(kind).values(), value)), kind)
    return _FIELD_TYPES[kind]
