import numpy as np
import pytest

from caffe.plan import Settings
from caffe_cli.devices import ceilings
from caffe_cli.devices.probes import probes_for
from caffe_cli.timing.report import rates
from caffe_core import CPU, Device, get_threads
from caffe_core.cores import usable_cores
from caffe_kernels.cpu import launch
from caffe_kernels.cpu.peak import CHAINS, Spin, Stream
from caffe_kernels.cpu.runtime.kernel import max_tasks
from tests.support import ROOT, normal

LENET = [ROOT / "examples" / "lenet.prototxt", "--iterations", 1]
ROUND = {
    "flops_per_second": 1e12,
    "memory_bytes_per_second": 1e11,
    "to_gpu_bytes_per_second": 1e10,
    "launch_ms": 0.001,
    "timer_ms": 0.002,
}


def test_measured_ceilings_are_kept_and_time_uses_them(cli, report, on, tmp_path, monkeypatch):
    monkeypatch.setattr(ceilings, "entry_path", lambda kind, key: tmp_path / kind)
    monkeypatch.setattr(ceilings, "SECONDS", 0)
    monkeypatch.setattr(ceilings, "_LONG_ENOUGH_MS", 0)
    assert "device-query --measure" in cli("time", *LENET, *on).stdout

    threads, name = get_threads(), "gpu 0" if on else "cpu"
    measured = report("device-query", "--measure", *on)["ceilings"][name]
    assert get_threads() == threads and (on or measured[-1]["threads"] == usable_cores())
    flops = measured[-1]["flops_per_second"]
    assert {"fp32", "fp64"} <= set(flops) and all(1e7 < rate < 1e17 for rate in flops.values())
    assert 1e7 < measured[-1]["memory_bytes_per_second"] < 1e14
    assert ("tf32" in flops) == ("to_host_bytes_per_second" in measured[-1]) == bool(on)
    assert report("device-query", *on)["ceilings"][name] == measured
    assert "Arithmetic in fp32" in cli("device-query", *on).stdout

    document = report("time", *LENET, *on)
    peaks = [each["flops_per_second"]["fp32"] for each in measured]
    assert min(peaks) <= document["ceilings"]["flops_per_second"] <= max(peaks)
    step = next(step for step in document["steps"] if step["layers"] == ["conv2"])
    assert step["bound"] and step["of_ceiling"] > 0


def test_threads_between_those_measured_get_ceilings_between_theirs(monkeypatch):
    saved = [{"threads": n, "flops_per_second": {"fp32": 100.0 * n}, "measured": "2020-01-01"} for n in (1, 2, 4)]
    monkeypatch.setattr(ceilings, "saved_ceilings", lambda device: saved)
    assert [ceilings.ceilings_for(Settings(CPU, n))["flops_per_second"] for n in (1, 3, 9)] == [100, 300, 400]
    assert ceilings.ceilings_for(Settings(CPU, 1, "fp64")) is None


@pytest.mark.parametrize(
    ("work", "bound", "of_ceiling"),
    [
        ({"macs": 1e8, "backward_macs": 2e8, "bytes": 1e7}, "compute", 0.3),
        ({"macs": 3e9}, "compute", 3),
        ({"macs": 1e8, "bytes": 6e7, "backward_bytes": 4e7}, "memory", 0.5),
        ({"bytes": 1e5, "launches": 2}, "launch", 0.002),
        ({"bytes": 1e7, "kernel": "to GPU"}, "link", 0.5),
        ({"bytes": 1e7, "kernel": "host"}, "host", None),
    ],
)
def test_the_bound_is_what_would_take_longest(work, bound, of_ceiling):
    step = dict.fromkeys(["macs", "backward_macs", "bytes", "backward_bytes", "launches"], 0) | {"kernel": "direct"}
    found = rates(step | work | {"forward_ms": {"median": 0.5}, "backward_ms": {"median": 1.5}}, ROUND)
    assert (found["bound"], found["of_ceiling"]) == (bound, pytest.approx(of_ceiling))


def test_the_cpus_probes_do_all_the_work_that_they_are_credited_with():
    x, totals = normal(CHAINS), np.zeros(3, np.float32)
    launch(Spin(3, 100, 1.0, x, totals))()
    assert totals == pytest.approx([x.sum() + 100 * CHAINS] * 3)
    x, totals = normal(4, 1001), np.zeros(max_tasks(), np.float32)
    launch(Stream(1001, x, totals))()
    assert totals.sum() == pytest.approx(x.sum(), abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16", "fp64"])
def test_the_gpus_probes_multiply_their_matrices(precision):
    def values(array):
        array = array.get()
        return ((array.astype(np.uint32) << 16).view(np.float32) if precision == "bf16" else array).astype(float)

    with Device(0).active():
        probe = next(probes := probes_for(Device(0)).arithmetic(precision))
        probe.run()
        a, b, c = map(values, probe.run.args[2:])
        probes.close()
    assert np.linalg.norm(c - b @ a.T) < 0.01 * np.linalg.norm(c) and probe.amount == 2 * len(c) ** 3
