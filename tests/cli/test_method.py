"""How `time` samples, and what it says about a run. The clock is made up wherever the result depends on it."""

import itertools
import statistics
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe_cli.devices import hardware
from caffe_cli.devices.probes import Probe, probes_for
from caffe_cli.timing import disturbances, measuring
from caffe_cli.timing.notes import run_notes
from caffe_cli.timing.rows import Row
from caffe_cli.timing.samples import margin, summary
from caffe_core import CPU, Device, cuda
from caffe_kernels import cpu
from caffe_kernels.backend import Task
from caffe_kernels.jobs import Copy
from tests.cli.timings import wandering
from tests.support import FORCE, ROOT, conv, dense, inputs, layer, make_net

LENET = ROOT / "examples" / "lenet.prototxt"
ONCE = ["--iterations", 1]


@pytest.fixture
def measure_on_clock(monkeypatch):
    """Measures a net whose passes take these milliseconds in turn, on a clock that nothing else moves."""

    def measure(milliseconds, **options):
        net, now = make_net(inputs(x=(1, 2)), layer("TanH", "x", "y")), [0.0]
        monkeypatch.setattr(time, "perf_counter", lambda: now[0])
        monkeypatch.setattr(caffe.plan.Plan, "run", lambda *_: now.append(now.pop() + next(milliseconds) / 1e3))
        return measuring.measure(net, **options)

    return measure


def test_sampling_stops_once_the_median_has_settled(measure_on_clock):
    steady = measure_on_clock(itertools.cycle([10, 10.1]))
    assert steady.settled and sum(steady.forward) == pytest.approx(1000, abs=15)


def test_sampling_goes_on_to_the_cap_while_the_machine_drifts(measure_on_clock):
    drifting = measure_on_clock(itertools.count(10, 0.1), seconds=2)
    assert not drifting.settled and sum(drifting.forward) == pytest.approx(2000, abs=30)


def test_slow_first_runs_are_kept_out_of_the_samples(measure_on_clock):
    found = measure_on_clock(itertools.chain([500, 100, 100, 90], itertools.repeat(20)))
    assert found.first_pass_ms == pytest.approx(500) and found.forward == pytest.approx([20] * len(found.forward))


def test_a_slow_net_still_gets_three_samples_and_iterations_are_exact(measure_on_clock):
    assert len(measure_on_clock(itertools.repeat(60_000)).forward) == 3
    assert len(measure_on_clock(itertools.repeat(100), iterations=70).forward) == 70


@pytest.mark.parametrize("memory", [0, 0.9])
def test_the_margin_covers_the_true_median_even_where_samples_are_correlated(memory):
    rng = np.random.default_rng(0)
    series = [wandering(rng, 400, 0.1, memory) for _ in range(200)]
    assert 0.9 <= np.mean([abs(np.median(samples) - 1) <= margin(samples) for samples in series]) < 1


@given(st.lists(st.floats(1, 2), min_size=1, max_size=40))
def test_a_summary_keeps_the_samples_and_their_order_statistics(samples):
    found = summary(samples)
    assert found["samples"] == samples and found["median"] == pytest.approx(statistics.median(samples))
    assert min(samples) == found["min"] <= found["p25"] <= found["p75"] <= found["max"] == max(samples)


def test_outliers_are_counted():
    assert summary([*np.linspace(10, 11, 50), 1, 30, 12])["outliers"] == 2


def notes_of(samples, kind="cpu", launches=10, rows_ms=None, **facts):
    found = measuring.Timing(rows=[Row([], [], "copy", None, None, launches=launches)], **facts)
    total = summary(list(samples))
    return run_notes({"total_ms": total, "device": {"kind": kind}, "rows_ms": rows_ms or total["median"]}, found)


def test_a_run_is_called_noisy_throttled_or_bound_by_launches_only_when_it_is():
    steady = [1.0, 1.01] * 20
    assert notes_of(steady) == notes_of(steady, "gpu", issuing=[0.05]) == notes_of(steady, rows_ms=0.2) == {}
    assert "iterations vary by 40%" in notes_of([1, 1.5] * 20)["noisy"]
    assert "for a free core 30%" in notes_of(steady, disturbances=disturbances.Disturbances(0.3))["noisy"]
    throttled = "The GPU was throttled by heat, so these times may be longer than usual."
    hot = disturbances.Disturbances(throttled_by=["heat"])
    assert notes_of(steady, "gpu", disturbances=hot) == {"throttled": throttled}
    assert "500 launches took 2.0 µs" in notes_of(steady, "gpu", launches=500)["launch_bound"]
    assert set(notes_of(steady, "gpu", issuing=[0.95])) == set(notes_of([0.02], rows_ms=0.005)) == {"launch_bound"}


@pytest.mark.parametrize(
    ("membership", "mount", "group"),
    [
        ("0::/", " rw - cgroup2 cgroup2 rw", "."),
        ("0::/pods/mine", " rw - cgroup2 cgroup2 rw", "pods/mine"),
        ("0::/pods/mine", " rw - cgroup2 cgroup2 rw", "pods"),
        ("4:cpu,cpuacct:/mine", "/cpu rw - cgroup cgroup rw,cpu,cpuacct", "cpu/mine"),
    ],
)
def test_waiting_and_throttling_are_read_from_linuxs_counters(membership, mount, group, tmp_path, monkeypatch):
    def write(queued, stolen, throttled):
        files = {
            "proc/self/task/7/schedstat": f"900 {queued} 3\n",
            "proc/stat": f"cpu  1 2 3 4 5 6 7 {stolen} 0 0\ncpu0 1 2 3 4 5 6 7 {stolen} 0 0\n",
            "proc/self/cgroup": f"{membership}\n",
            "proc/self/mountinfo": f"30 25 0:26 / /sys/fs/cgroup{mount}\n",
            f"sys/fs/cgroup/{group}/cpu.stat": f"nr_periods 99\nnr_throttled {throttled}\n",
            "sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count": "4\n",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr("caffe_core.cores.ROOT", tmp_path)
    monkeypatch.setattr(disturbances, "get_threads", lambda: 2)
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    monkeypatch.setattr(time, "perf_counter", itertools.count(0, 10).__next__)
    write(10**9, 50, 1)
    with disturbances.Monitor(CPU) as monitor:
        write(5 * 10**9, 450, 2)
    assert monitor.found.waiting_share == pytest.approx((4 / 2 + 4 / 4) / 10)
    assert monitor.found.throttled_by == ["its container's quota"]


@pytest.fixture
def gpu_throttling(monkeypatch):
    """Polls a made-up GPU through the real pynvml, whose C functions are replaced. The values are nvml.h's."""
    pynvml = pytest.importorskip("pynvml")

    def poll(reasons, init_status=0, query_status=0):
        def find(bus, handle):
            assert bus.value == b"0000:3b:00.0"
            handle._obj.contents = pynvml.struct_c_nvmlDevice_t()
            return 0

        def query(handle, result):
            result._obj.value = next(answers)
            return query_status

        answers, gpu = iter(reasons), SimpleNamespace(pci_bus_id="0000:3b:00.0")
        functions = {"nvmlDeviceGetHandleByPciBusId_v2": find, "nvmlDeviceGetCurrentClocksEventReasons": query}
        monkeypatch.setattr(pynvml, "nvmlLib", SimpleNamespace(nvmlInitWithFlags=lambda _: init_status, **functions))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        monkeypatch.setattr(cuda, "cupy", lambda: SimpleNamespace(cuda=SimpleNamespace(Device={1: gpu}.get)))
        monkeypatch.setattr(disturbances, "_nvml_handle", uncached)
        monkeypatch.setattr(disturbances, "_SECONDS_BETWEEN_POLLS", 0)
        with disturbances.Monitor(Device(1)) as monitor:
            for _ in reasons:
                monitor.poll()
        return monitor.found.throttled_by

    uncached = disturbances._nvml_handle.__wrapped__
    return poll


def test_a_gpus_throttling_is_gathered_from_nvml(gpu_throttling):
    assert gpu_throttling([0x1, 0x2]) == []  # idle, and a clock that the user set
    assert gpu_throttling([0x4, 0x80]) == ["its power limit"]
    assert gpu_throttling([0x20, 0, 0x40 | 0x8, 0]) == ["heat", "a hardware slowdown"]


def test_a_gpu_is_timed_without_nvml(gpu_throttling, monkeypatch):
    assert gpu_throttling([0x4], init_status=4) == gpu_throttling([0x4], query_status=3) == []
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert gpu_throttling([0x4]) == []


def test_a_cpu_run_does_not_import_nvml(cli, model, monkeypatch):
    monkeypatch.delitem(sys.modules, "pynvml", raising=False)
    cli("time", model(inputs(x=(1, 2)), layer("TanH", "x", "y")), *ONCE)
    assert "pynvml" not in sys.modules


@pytest.mark.gpu
def test_nvml_finds_the_real_gpu():
    pynvml = pytest.importorskip("pynvml")
    assert pynvml.nvmlDeviceGetName(disturbances._nvml_handle(0)) in hardware.gpu_facts(0)["name"]


def test_the_time_stamps_lie_around_each_task():
    x, y = np.ones((2, 64, 4096), np.float32)
    copy, wait = cpu.launch(Copy(64, 4096, x, 4096, y, 4096)), lambda: time.sleep(0.01)
    program = cpu.program([Task("", work) for work in ([copy], [wait], [wait, wait], [copy])], True, False)
    with caffe.Timer() as around:
        program.run()
    laps = program.task_milliseconds()
    assert min(laps) > 0 and laps[1] >= 10 and laps[2] >= 20 and sum(laps) <= around.milliseconds()


def test_a_cold_cache_is_emptied_before_each_iteration_and_each_row(monkeypatch):
    evictions = []
    monkeypatch.setattr(probes_for(CPU), "traffic", lambda size: Probe(lambda: evictions.append(size), size))
    runner = measuring.Runner(make_net(FORCE, inputs(x=(1, 2)), layer("TanH", "x", "y")), cold=True)
    runner.first_run()
    runner.iterate()
    assert len(evictions) == 1 and evictions[0] > max(hardware.cpu_caches().values(), default=0)
    runner.profile()
    assert len(evictions) == 1 + 2 * len(runner.rows) == 7  # The layer and two copies, each way.


def test_a_layer_is_timed_with_a_cold_cache(report, on):
    document = report("time", LENET, "--layer", "hidden", "--cold-cache", "--iterations", 2, *on)
    (step,) = (step for step in document["steps"] if step["layers"])
    assert document["cold_cache"] and step["forward_ms"]["min"] > 0 and step["backward_ms"]["min"] > 0


def test_backward_counts_the_products_that_it_does(report, model, on):
    frozen = conv("b", "c", 4, outer="param { lr_mult: 0 } param { lr_mult: 0 }")
    net = model(inputs(x=(2, 4, 5, 5)), conv("x", "a", 4), conv("a", "b", 4), frozen)
    document, macs = report("time", net, *ONCE, *on), 2 * 4 * 25 * 4 * 9
    steps = [step for step in document["steps"] if step["layers"]]
    assert [(step["macs"], step["backward_macs"]) for step in steps] == [(macs, macs), (macs, 2 * macs), (macs, macs)]
    blob, weights = 4 * 200, 4 * (144 + 4)
    assert [step["backward_bytes"] for step in steps[1:]] == [3 * blob + 3 * weights, 2 * blob + weights]
    assert document["flops_per_second"] == pytest.approx(14 * macs / document["total_ms"]["median"] * 1e3)
    assert document["memory"]["parameter_bytes"] == 5 * weights and document["memory"]["buffer_bytes"] >= 5 * blob


def test_the_totals_follow_from_the_rows(report, on):
    document = report("time", LENET, "--iterations", 3, *on)
    convolutions = [step for step in document["steps"] if step["types"] == ["Convolution"]]
    by_type = {total["type"]: total for total in document["types"]}
    assert by_type["Convolution"]["backward_ms"] == sum(step["backward_ms"]["median"] for step in convolutions)
    assert sum(total["forward_ms"] + total["backward_ms"] for total in by_type.values()) == pytest.approx(
        document["rows_ms"]
    )
    assert sum(step["share"] for step in document["steps"]) == pytest.approx(1)
    assert document["images_per_second"] == pytest.approx(64e3 / document["total_ms"]["median"])
    assert document["first_run_ms"] == document["setup_ms"]["compile"] + document["setup_ms"]["first_pass"]
    copies = [(step["blob"], step["kernel"]) for step in document["transfers"]]
    assert copies == [("data", "to GPU"), ("label", "to GPU"), ("loss", "to host")] * bool(on)


@pytest.mark.gpu
def test_what_a_host_layer_leaves_reaches_the_gpu_in_a_row_of_its_own(cli, report, model):
    noise = layer("DummyData", "", "y", "dummy_data_param { shape { dim: [2, 3] } data_filler { type: 'gaussian' } }")
    arguments = "time", model(noise, layer("ReLU", "y", "z")), "--gpu", 0, "--iterations", 2
    (upload,) = (step for step in report(*arguments)["steps"] if step["kernel"] == "to GPU")
    assert (upload["blob"], upload["bytes"]) == ("y", 24) and upload["forward_ms"]["min"] > 0
    assert "Not included" in cli(*arguments).stdout


@pytest.mark.parametrize("command", [["time", *ONCE], ["test-layer"]])
def test_overriding_nvcaffes_types_is_mentioned(command, cli, report, model):
    lines = inputs(x=(1, 2)), dense("x", "y", 2)
    assert "types_overridden" not in report(*command, model(*lines))["notes"]
    shown = cli(*command, model("default_forward_type: FLOAT16", *lines)).stdout
    assert "--precision fp32 overrides the file's default_forward_type." in shown
