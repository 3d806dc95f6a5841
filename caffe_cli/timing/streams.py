"""--streams: several nets at once, each in a thread of its own, as a server would run them."""

import contextlib
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from caffe import Net
from caffe_cli.timing.measuring import FEWEST_ITERATIONS
from caffe_cli.timing.samples import Samples
from caffe_core import Device
from caffe_core.progress import report_progress

_WARM_UP_PASSES = 3  # A GPU's graph is captured in the second.
_SECONDS_BETWEEN_CHECKS = 0.05
_MOST_SAMPLES = 10_000  # More are thinned out evenly, to keep the report small.

_Pass = tuple[float, float, float]  # when it started, when forward ended, and when backward ended


class Load(NamedTuple):
    """The latency and the throughput with this many passes in flight."""

    streams: int
    forward: Samples
    backward: Samples
    passes_per_second: float


def measure_streams(nets: Sequence[Net], iterations: int | None, seconds: float) -> Load:
    """Every stream runs until all have had enough, so that no pass is timed under a lighter load."""
    device, backward = nets[0].settings.device, any(node.backward for node in nets[0].graph.nodes)
    for net in [*nets] * _WARM_UP_PASSES:
        _run(net, device, backward)
    start, stop, passes = threading.Barrier(len(nets)), threading.Event(), [list[_Pass]() for _ in nets]

    def loop(net: Net, timed: list[_Pass]) -> None:
        with device.active(), _own_queue(device):
            start.wait()
            _run(net, device, backward)  # A new thread must first allocate its scratch memory.
            while (times := _run(net, device, backward)) and not stop.is_set():
                timed.append(times)

    report_progress(f"Timing {len(nets)} streams")
    end, fewest = time.perf_counter() + (0 if iterations else seconds), iterations or FEWEST_ITERATIONS
    with ThreadPoolExecutor(len(nets), "caffe-stream") as pool:
        try:
            loops = [pool.submit(loop, *each) for each in zip(nets, passes, strict=True)]
            while time.perf_counter() < end or min(map(len, passes)) < fewest:
                for failed in wait(loops, _SECONDS_BETWEEN_CHECKS, FIRST_EXCEPTION).done:
                    failed.result()
        finally:
            stop.set()
            start.abort()
    rate = sum(len(timed) / (timed[-1][-1] - timed[0][0]) for timed in passes)
    in_order = sorted(times for timed in passes for times in timed[:iterations])
    thinned = in_order[:: math.ceil(len(in_order) / _MOST_SAMPLES)]
    forward_ms, backward_ms = (1e3 * np.diff(thinned)).T.tolist()
    return Load(len(nets), forward_ms, backward_ms if backward else [], rate)


def _run(net: Net, device: Device, backward: bool) -> _Pass:
    started = time.perf_counter()
    net.forward()
    device.synchronize()
    between = time.perf_counter()
    if backward:
        net.backward()
        device.synchronize()
    return started, between, time.perf_counter()


def _own_queue(device: Device) -> contextlib.AbstractContextManager[Any]:
    """Threads that shared CUDA's default stream would take turns on the GPU."""
    return device.xp.cuda.Stream(non_blocking=True) if device.is_gpu else contextlib.nullcontext()
