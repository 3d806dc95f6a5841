"""A device's roofline ceilings (peak FLOP/s and bandwidth), measured by `device-query --measure` and cached."""

import contextlib
import datetime
import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import caffe
from caffe.plan import Settings
from caffe_cli.devices import hardware
from caffe_cli.devices.probes import Probe, probes_for
from caffe_core import Device, Timer, get_threads
from caffe_core.cores import usable_cores
from caffe_core.precision import PRECISIONS
from caffe_core.progress import report_progress
from caffe_kernels.cache import entry_path, read_entry, write_entry
from caffe_prototxt.errors import CaffeError

Ceilings = dict[str, Any]

SECONDS = 0.3  # spent on each probe
_LONG_ENOUGH_MS = 5  # Once a probe takes this long, a larger one would reach no higher rate.
_GPU_QUEUE = 4  # runs timed together, so that the first one's launch latency counts for little
_LARGEST_BUFFER = 2 << 30


def measure_ceilings(device: Device, overheads: Callable[[float], Ceilings]) -> list[Ceilings]:
    """Measure and save one set for a GPU; for the CPU, one each for 1, 2, 4... threads and for all cores.

    `overheads` measures the cost of a launch and of a timer on the current device, in the given seconds.
    """
    if device.gpu is not None:
        caffe.set_device(device.gpu)
        caffe.set_mode_gpu()
        measured = [_measure(device, overheads)]
    else:
        caffe.set_mode_cpu()
        measured = []
        cores, before = usable_cores(), get_threads()
        for threads in sorted({cores, *(1 << power for power in range(cores.bit_length()))}):
            caffe.set_threads(threads)
            measured.append({"threads": threads} | _measure(device, overheads))
        caffe.set_threads(before)
    write_entry(_path(device), json.dumps(measured).encode())
    return measured


def saved_ceilings(device: Device) -> list[Ceilings]:
    return json.loads(read_entry(_path(device)) or "[]")


def ceilings_for(settings: Settings) -> Ceilings | None:
    """The saved figures at this precision, interpolated between the numbers of threads that were measured."""
    saved = saved_ceilings(settings.device)
    if not saved or settings.precision not in saved[0]["flops_per_second"]:
        return None
    saved = [each | {"flops_per_second": each["flops_per_second"][settings.precision]} for each in saved]
    threads = [each.pop("threads", 1) for each in saved]
    figures = {key: [each[key] for each in saved] for key in saved[0] if key != "measured"}
    return saved[0] | {key: float(np.interp(settings.threads, threads, values)) for key, values in figures.items()}


def _measure(device: Device, overheads: Callable[[float], Ceilings]) -> Ceilings:
    probes, ceilings = probes_for(device), dict[str, Any](flops_per_second={})
    where = f"GPU {device.gpu}" if device.is_gpu else f"{get_threads()} of the CPU's threads"
    with device.active():
        size = min(4 * probes.eviction_bytes(), _LARGEST_BUFFER)
        report_progress(f"Measuring memory and launches on {where}")
        ceilings["memory_bytes_per_second"] = _best_rate([probes.traffic(size)], device)
        if device.is_gpu:
            from caffe_cli.devices.probes.gpu import transfers

            for name, probe in zip(("to_gpu", "to_host"), transfers(device), strict=True):
                ceilings[f"{name}_bytes_per_second"] = _best_rate([probe], device)
        ceilings |= overheads(SECONDS)
        for precision in _precisions(device):
            report_progress(f"Measuring {precision} arithmetic on {where}")
            ceilings["flops_per_second"][precision] = _best_rate(probes.arithmetic(precision), device)
    return ceilings | {"measured": datetime.date.today().isoformat()}


def _precisions(device: Device) -> Iterator[str]:
    """The precisions that the device supports, which are those that Settings accepts."""
    for precision in PRECISIONS:
        with contextlib.suppress(CaffeError):
            yield Settings(device, 1, precision).precision


def _best_rate(probes: Iterable[Probe], device: Device) -> float:
    """The highest rate per second of any run of the probes. Noise only ever slows a run down."""
    best, queue = 0.0, _GPU_QUEUE if device.is_gpu else 1
    for probe in probes:
        end, times = time.perf_counter() + SECONDS, list[float]()
        while len(times) < 3 or time.perf_counter() < end:
            with Timer(device) as timer:
                for _ in range(queue):
                    probe.run()
            times.append(timer.milliseconds() / queue)
        best = max(best, probe.amount / min(times) * 1e3)
        if min(times) > _LONG_ENOUGH_MS:
            break
    return best


def _path(device: Device) -> Path:
    facts = hardware.cpu_facts() if device.gpu is None else hardware.gpu_facts(device.gpu)
    return entry_path("ceilings", repr(facts))
