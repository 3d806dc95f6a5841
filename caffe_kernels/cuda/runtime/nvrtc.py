"""Compiling CUDA source with NVRTC, which needs no GPU. CuPy's compiler cannot target an architecture like sm_90a."""

from caffe_core import cuda
from caffe_kernels.cache import cached
from caffe_prototxt.errors import DeviceError


def machine_code(source: str, architecture: str) -> bytes:
    """The cubin, from the disk cache if it is there."""
    cuda.library("nvrtc")  # If the library is missing, this says how to install it.
    _, major, minor = cuda.bindings("nvrtc").nvrtcVersion()
    return cached("cuda", f"{major}.{minor} {architecture} {source}", lambda: _compile(source, architecture))


def _compile(source: str, architecture: str) -> bytes:
    nvrtc = cuda.bindings("nvrtc")
    options = [b"--std=c++17", b"-default-device", f"--gpu-architecture={architecture}".encode()]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
            raise DeviceError(f"NVRTC cannot compile for {architecture}: {log[:-1].decode()}")
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
