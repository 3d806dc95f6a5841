"""CI has no GPU, but NVRTC compiles without one."""

import ctypes
import itertools
from pathlib import Path

import pytest

from caffe_kernels import cuda, jobs
from caffe_kernels.binders.simple import MAX_RESPONSE_REACH
from caffe_kernels.cuda.sources import SOURCES, translation_unit

FILES = sorted({source.file for source in SOURCES.values()})
CONSTANTS = {
    "response.cu": [{"REACH": reach} for reach in range(MAX_RESPONSE_REACH + 1)],
    "depthwise.cu": [{"KERNEL_H": size, "KERNEL_W": size, "STRIDE_H": 1, "STRIDE_W": 2} for size in (1, 3, 5)],
}
VARIANTS = [
    (file, {"WIDTH": width} | constants)
    for file, width in itertools.product(FILES, (1, 4))
    for constants in CONSTANTS.get(file, [{}])
]


@pytest.fixture(scope="module")
def nvrtc():
    pathfinder = pytest.importorskip("cuda.pathfinder", reason="needs the 'dev' extra, on Linux")
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)


def fetch(nvrtc, program, what):
    size = ctypes.c_size_t()
    assert getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size)) == 0
    buffer = ctypes.create_string_buffer(size.value)
    assert getattr(nvrtc, f"nvrtcGet{what}")(program, buffer) == 0
    return buffer.raw


def compile_to_cubin(nvrtc, source, architecture):
    program = ctypes.c_void_p()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernels.cu", 0, None, None) == 0
    options = (ctypes.c_char_p * 2)(b"--std=c++17", f"--gpu-architecture={architecture}".encode())
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    assert status == 0, fetch(nvrtc, program, "ProgramLog").decode()
    return fetch(nvrtc, program, "CUBIN")


def slots(kind):
    return sum(map(slots, jobs.field_types(kind).values())) if issubclass(kind, tuple) else 1


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(("file", "constants"), VARIANTS)
def test_every_kernel_compiles_and_its_struct_matches_the_encoding(nvrtc, file, constants, architecture):
    own = {job: source.function for job, source in SOURCES.items() if source.file == file}
    checks = "".join(f"static_assert(sizeof({job.__name__}) == {8 * slots(job)});" for job in own)
    cubin = compile_to_cubin(nvrtc, translation_unit(file, **constants) + checks, architecture)
    assert [name for name in own.values() if f".text.{name}\0".encode() not in cubin] == []


def test_no_source_file_is_left_out():
    assert sorted(path.name for path in Path(cuda.__file__).parent.glob("*.cu")) == FILES
