"""The most that a device can do: measured on request, and kept in the cache."""

import contextlib
import datetime
import json
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import caffe
from caffe.plan import Settings
from caffe_cli.devices import hardware
from caffe_cli.devices.probes import Probe, probes_for
from caffe_cli.nets.lone_layer import input_layer
from caffe_cli.timing.measuring import measure
from caffe_core import Device, Timer, get_threads
from caffe_core.cores import usable_cores
from caffe_core.precision import PRECISIONS
from caffe_core.progress import report_progress
from caffe_kernels.cache import entry_path, read_entry, write_entry
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.schema import NetParameter

Ceilings = dict[str, Any]

SECONDS = 0.3  # for each figure
_LONG_ENOUGH_MS = 5  # A larger probe would be no faster.
_GPU_QUEUE = 4  # runs timed together, so that the first one's launch counts for little
_LARGEST_BUFFER = 2 << 30
_TINY_LAYERS = 200


def measure_ceilings(device: Device) -> list[Ceilings]:
    """One set for a GPU. For the CPU, one for each power of two of threads, and for all the cores."""
    if device.gpu is not None:
        caffe.set_device(device.gpu)
        caffe.set_mode_gpu()
        measured = [_measure(device)]
    else:
        caffe.set_mode_cpu()
        measured, cores, before = [], usable_cores(), get_threads()
        for threads in sorted({cores, *(1 << power for power in range(cores.bit_length()))}):
            caffe.set_threads(threads)
            measured.append({"threads": threads} | _measure(device))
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
    return saved[0] | {
        key: float(np.interp(settings.threads, threads, [each[key] for each in saved]))
        for key in saved[0]
        if key != "measured"
    }


def _measure(device: Device) -> Ceilings:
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
        ceilings |= _launch_costs()
        for precision in _precisions(device):
            report_progress(f"Measuring {precision} arithmetic on {where}")
            ceilings["flops_per_second"][precision] = _best_rate(probes.arithmetic(precision), device)
    return ceilings | {"measured": datetime.date.today().isoformat()}


def _precisions(device: Device) -> Iterator[str]:
    for precision in PRECISIONS:
        with contextlib.suppress(CaffeError):
            yield Settings(device, 1, precision).precision


def _best_rate(probes: Iterable[Probe], device: Device) -> float:
    """Noise only ever slows a run, so the fastest is the nearest to the truth."""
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


def _launch_costs() -> dict[str, float]:
    """From a chain of layers with next to nothing to do: a launch, and what a row's timer adds to it."""
    definition = NetParameter(layer=[input_layer("input", ["x"], [(1, 4)])])
    for index in range(_TINY_LAYERS):
        definition.layer.add(name=str(index), type="ReLU", bottom=["x"], top=["x"])
    timing = measure(caffe.Net(definition, caffe.TEST, fuse=False), seconds=SECONDS)
    launch = statistics.median(timing.total) / sum(row.launches for row in timing.rows)
    timed = statistics.median(statistics.median(row.forward) for row in timing.rows)
    return {"launch_ms": launch, "timer_ms": max(timed - launch, 0)}


def _path(device: Device) -> Path:
    facts = hardware.cpu_facts() if device.gpu is None else hardware.gpu_facts(device.gpu)
    return entry_path("ceilings", repr(facts))
