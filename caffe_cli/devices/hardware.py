"""Facts about the CPU, the GPUs and the libraries, under the names that reports use."""

import importlib.metadata
import platform
import re
import sys
from pathlib import Path
from typing import Any

from caffe_core import Device, cuda, get_threads
from caffe_core.cores import usable_cores

Facts = dict[str, Any]

_LIBRARIES = ("caffe-py", "numpy", "numba", "llvmlite", "protobuf")


def device_facts(device: Device) -> Facts:
    if device.gpu is None:
        return {"kind": "cpu", "name": _cpu_name(), "threads": get_threads()}
    return {"kind": "gpu", "name": gpu_facts(device.gpu)["name"], "id": device.gpu}


def cpu_facts() -> Facts:
    from caffe_kernels.cpu.jit import target

    return {
        "name": _cpu_name(),
        "architecture": f"{platform.machine()} ({target.NAME})",
        "usable_cores": usable_cores(),
        "vector_instructions": target.VECTORS,
        "vector_bits": 32 * target.LANES,
    } | cpu_caches()


def gpu_facts(gpu: int) -> Facts:
    cuda.require_gpu(gpu)
    with cuda.checked():
        properties = cuda.cupy().cuda.runtime.getDeviceProperties(gpu)
        attributes = cuda.cupy().cuda.Device(gpu).attributes
    return {
        "device_id": gpu,
        "name": properties["name"].decode(),
        "major_revision_number": properties["major"],
        "minor_revision_number": properties["minor"],
        "total_global_memory_bytes": properties["totalGlobalMem"],
        "total_shared_memory_per_block_bytes": attributes["MaxSharedMemoryPerBlock"],
        "total_registers_per_block": attributes["MaxRegistersPerBlock"],
        "warp_size": attributes["WarpSize"],
        "maximum_memory_pitch_bytes": attributes["MaxPitch"],
        "maximum_threads_per_block": attributes["MaxThreadsPerBlock"],
        "maximum_dimension_of_block": [attributes[f"MaxBlockDim{axis}"] for axis in "XYZ"],
        "maximum_dimension_of_grid": [attributes[f"MaxGridDim{axis}"] for axis in "XYZ"],
        "clock_rate_khz": attributes["ClockRate"],
        "total_constant_memory_bytes": attributes["TotalConstantMemory"],
        "texture_alignment_bytes": attributes["TextureAlignment"],
        "concurrent_copy_and_execution": attributes["AsyncEngineCount"] > 0,
        "number_of_multiprocessors": attributes["MultiProcessorCount"],
        "kernel_execution_timeout": bool(attributes["KernelExecTimeout"]),
        "l2_cache_bytes": attributes["L2CacheSize"],
    }


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _LIBRARIES}


def cuda_versions() -> dict[str, str]:
    from caffe_kernels.cuda.cudnn import api

    cupy = cuda.cupy()
    driver, runtime = cupy.cuda.runtime.driverGetVersion(), cupy.cuda.runtime.runtimeGetVersion()
    cudnn = api.version()
    return {
        "cuda_driver": f"{driver // 1000}.{driver % 1000 // 10}",
        "cuda_runtime": f"{runtime // 1000}.{runtime % 1000 // 10}",
        "cupy": cupy.__version__,
        "cudnn": f"{cudnn // 10000}.{cudnn % 10000 // 100}.{cudnn % 100}",
    }


def process_peak_bytes() -> int | None:
    """This process's peak resident set size."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def cpu_caches() -> Facts:
    """One core's data caches, as Linux lists them."""
    return {
        f"l{(folder / 'level').read_text().strip()}_cache_bytes": int((folder / "size").read_text().strip("K\n")) << 10
        for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
        if (folder / "size").exists() and (folder / "type").read_text().strip() != "Instruction"
    }
