"""The only module that uses Numba's undocumented names. It compiles a kernel's Python function to LLVM IR.

Numba's settings and registries are shared with the host program. So the settings are changed only during a
compilation, and everything is registered for types and functions of our own, which the host's code never has.
"""

import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import config
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_constant
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, typeof_impl

from caffe_kernels.cpu.jit import language, target

I64 = ir.IntType(64)
# Nothing in a kernel allocates or raises.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class PointerType(types.CPointer):  # type: ignore[misc]
    """Kernels' pointers have arithmetic and a truth value, which the host's CPointers must not gain."""


class SizedType(types.Type):  # type: ignore[misc]
    """A type with an integer parameter: the lanes of a vector or a mask, or the value of a Constexpr."""

    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"{type(self).__name__}{size}")


class ConstexprType(SizedType): ...


def represent(kind: type[SizedType], llvm_type: Callable[[int], Any]) -> None:
    register_model(kind)(lambda manager, own: models.PrimitiveModel(manager, own, llvm_type(own.size)))


register_model(PointerType)(models.PointerModel)
represent(ConstexprType, lambda value: I64)
typeof_impl.register(language.Constexpr)(lambda constant, context: ConstexprType(int(constant)))
lower_constant(ConstexprType)(lambda context, builder, kind, constant: I64(int(constant)))
FLOATS, LONGS = PointerType(types.float32), PointerType(types.int64)


def register(function: Any, classes: Sequence[type], result_type: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Compile calls of `function`, on arguments of these classes, with `emit(builder, cast, types, values)`."""

    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, given: Sequence[Any], keywords: Any) -> Any:
            matches = len(given) == len(classes) and all(map(isinstance, given, classes))
            return result_type(given)(*map(types.unliteral, given)) if matches else None

    def lower(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
        value = emit(builder, functools.partial(context.cast, builder), signature.args, values)
        return context.get_dummy_value() if signature.return_type == types.void else value

    infer_global(function)(Typing)
    lower_builtin(function, *classes)(lower)


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Marks each loop against runtime unrolling, which costs more to set up than a kernel's short loops gain.

    LLVM's option -unroll-runtime would do the same for the whole process, and can never be unset.
    """

    def _optimize_final_module(self) -> None:
        # Every branch gets the mark, which LLVM reads only on a loop's back edge.
        text = re.sub(r"(?m)^(  br (?!.*!llvm\.loop).*)$", r"\1, !llvm.loop !1000000", str(self._final_module))
        mark = '!1000000 = distinct !{!1000000, !{!"llvm.loop.unroll.runtime.disable"}}'
        self._final_module: Any = binding.parse_assembly(f"{text}\n{mark}")
        super()._optimize_final_module()


@functools.cache
def _own_context_fields() -> dict[str, Any]:
    """Kernels have their own code generator, and their own cache of the built-in functions that it has compiled."""
    generator = JITCPUCodegen("caffe-py")
    generator._library_class = _Library
    return {"_internal_codegen": generator, "cached_internal_func": {}}


@contextmanager
def _default_settings() -> Iterator[None]:
    """Kernels are cached for all later runs, so Numba's variables and its config file must not affect them."""
    with global_compiler_lock:
        context = cpu_target.target_context
        with redirect_stdout(sys.stderr):  # The host's settings may ask for dumps.
            context.refresh()  # What Numba sets up only once must follow the host's settings.
        host_settings, host_fields = dict(vars(config)), {}
        ours = {"CPU_NAME": target.NAME, "CPU_FEATURES": target.FEATURES, "NUM_THREADS": config.NUMBA_NUM_THREADS}
        try:
            config._env_reloader.process_environ({f"NUMBA_{name}": value for name, value in ours.items()})
            config.reload_config = lambda: None  # Each compilation would read the environment again.
            host_fields = {name: getattr(context, name) for name in _own_context_fields()}
            vars(context).update(_own_context_fields())
            yield
        finally:
            vars(config).update(host_settings)
            vars(context).update(host_fields)


@_default_settings()
def compile_to_ir(function: Callable[..., Any], job_type: Any) -> tuple[str, str]:
    """The optimised IR of a function of (job's address, task, tasks, scratch), and that function's name in it."""
    while language.INLINE_FUNCTIONS:
        register_jitable(forceinline=True, **_OPTIONS)(language.INLINE_FUNCTIONS.pop())
    body, decode = numba.njit(forceinline=True, **_OPTIONS)(function), _decoder(job_type)

    def entry(address: int, task: int, tasks: int, scratch: Any) -> Any:
        return body(decode(address), task, tasks, scratch)

    signature = (types.int64, types.int64, types.int64, FLOATS)
    compiled = numba.njit(signature, **_OPTIONS)(entry)
    return compiled.inspect_llvm(signature), compiled.overloads[signature].fndesc.mangled_name


def _decoder(job_type: Any) -> Any:
    """The inverse of `encoding.encode`: a compiled function that reads a job from its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def read(kind: Any, offsets: Iterator[int]) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [read(member, offsets) for member in kind])
            field = builder.add(arguments[0], I64(next(offsets)))
            return builder.load(builder.inttoptr(field, context.get_value_type(kind).as_pointer()))

        return read(job_type, itertools.count(0, 8))

    return intrinsic(lambda typing_context, address: (job_type(types.int64), generate))
