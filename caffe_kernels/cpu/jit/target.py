"""The processor that kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can select an older one."""

import os

import llvmlite.binding as llvm

NAME = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "" if NAME == "generic" else llvm.get_host_cpu_features().flatten())
TRIPLE = llvm.get_process_triple()

IS_X86 = TRIPLE.startswith("x86_64")
_has = set(FEATURES.split(",")).__contains__

CACHE_LINE = 16  # floats
# LANES is the number of floats in a vector register, and REGISTERS is the number of such registers.
if _has("+avx512f"):
    VECTORS, LANES, REGISTERS = "AVX-512", 16, 32
elif _has("+avx"):
    VECTORS, LANES, REGISTERS = "AVX2" if _has("+avx2") else "AVX", 8, 16
else:
    VECTORS, LANES, REGISTERS = ("SSE", 4, 16) if IS_X86 else ("NEON", 4, 32)


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(TRIPLE)
    relocation = "static" if IS_X86 else "default"
    return target.create_target_machine(NAME, FEATURES, opt=3, reloc=relocation, codemodel="jitdefault", jit=True)
