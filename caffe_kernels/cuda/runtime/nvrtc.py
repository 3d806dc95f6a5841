"""Compiling CUDA source for one architecture. It needs no GPU."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from caffe_core import cuda
from caffe_kernels.cache import cached
from caffe_prototxt.errors import DeviceError


def machine_code(source: str, architecture: str) -> bytes:
    """CuPy's compiler cannot be told of an architecture such as sm_90a."""
    major, minor = c_int(), c_int()
    cuda.library("nvrtc").nvrtcVersion(byref(major), byref(minor))
    return cached(
        "cuda", f"{major.value}.{minor.value} {architecture} {source}", lambda: _compile(source, architecture)
    )


def _compile(source: str, architecture: str) -> bytes:
    nvrtc, program = cuda.library("nvrtc"), c_void_p()
    options = (c_char_p * 3)(b"--std=c++17", b"-default-device", f"--gpu-architecture={architecture}".encode())

    def result(name: str) -> bytes:
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, byref(size := c_size_t()))
        getattr(nvrtc, f"nvrtcGet{name}")(program, content := ctypes.create_string_buffer(size.value))
        return content.raw

    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"kernels.cu", 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            raise DeviceError(f"NVRTC cannot compile for {architecture}: {result('ProgramLog')[:-1].decode()}")
        return result("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))
