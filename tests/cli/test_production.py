"""What `time` says about real use: tails, streams, real inputs, and a net that is already loaded."""

import itertools
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import caffe
from caffe_cli import time_net
from caffe_cli.timing import streams
from caffe_cli.timing.samples import summary
from caffe_core import CPU, current_device, get_threads
from caffe_core.random import random_state
from tests.support import FORCE, ROOT, conv, dense, inputs, layer, make_net, normal

LENET = ROOT / "examples" / "lenet.prototxt"
FEW = ["--iterations", 3]
SELECTING = inputs(x=(4, 3), keep=(4, 1)), layer("ReLU", "keep", "flag"), layer("Filter", "x flag", "kept")


def test_a_summary_has_the_tails_percentiles():
    found = summary(list(range(101)))
    assert (found["p90"], found["p99"]) == (90, 99)


def test_each_row_shows_its_spread_and_memory(cli, report, model):
    net = model(inputs(x=(2, 3)), dense("x", "y", 5))
    (step,) = (step for step in report("time", net, *FEW)["steps"] if step["layers"])
    assert (step["param_bytes"], step["output_bytes"]) == (4 * (15 + 5), 4 * 10)
    assert all(word in cli("time", net, *FEW).stdout for word in ("Spread", "Memory", " 120 ", "p90", "p99"))


def test_streams_run_at_once_each_on_its_own_net(report, on, monkeypatch):
    meeting, met, forward = threading.Barrier(3, timeout=60), {}, caffe.Net.forward

    def meet(net):
        if threading.current_thread() is not threading.main_thread() and id(net) not in met:
            met[id(net)] = meeting.wait()
        return forward(net)

    monkeypatch.setattr(caffe.Net, "forward", meet)
    alone, found = (report("time", LENET, "--batch-size", 2, *more, *FEW, *on) for more in ([], ["--streams", 3]))
    assert len(met) == found["streams"] == 3 and len(found["backward_ms"]["samples"]) == 9
    assert found["memory"]["parameter_bytes"] == 3 * alone["memory"]["parameter_bytes"]


def test_throughput_is_that_of_all_streams_and_latency_that_of_one(monkeypatch):
    clock = threading.local()  # Each thread's passes take 10 ms by a clock of its own.
    monkeypatch.setattr(time, "perf_counter", lambda: getattr(clock, "now", 0))
    net = SimpleNamespace(settings=SimpleNamespace(device=CPU), graph=SimpleNamespace(nodes=[]))
    net.forward = lambda: setattr(clock, "now", time.perf_counter() + 0.01)
    load = streams.measure_streams([net] * 4, 5, 0)
    assert load.passes_per_second == pytest.approx(400) and load.forward == pytest.approx([10] * 20)


def test_a_failure_in_one_stream_ends_them_all(cli, monkeypatch):
    calls = itertools.count()

    def forward(net):
        if next(calls) == 9:
            raise caffe.CaffeError("it broke")

    monkeypatch.setattr(caffe.Net, "forward", forward)
    arguments = LENET, "--forward-only", "--batch-size", 1, "--streams", 2, *FEW
    assert "it broke" in cli("time", *arguments, status=2).stderr


@pytest.mark.parametrize("more", [["--streams", 2], ["--against", ""]])
def test_each_net_writes_a_temporary_file_of_its_own(cli, model, in_tmp, more):
    saving = layer("HDF5Output", "x y", "", "hdf5_output_param { file_name: 'out.h5' }")
    cli("time", model(inputs(x=(2, 3), y=(2, 1)), saving), *more, "--iterations", 4)
    assert [path.name for path in in_tmp.iterdir()] == ["net.prototxt"]


def test_a_list_of_streams_gives_a_line_each(cli, report, model):
    arguments = "time", model(inputs(x=(2, 3)), dense("x", "y", 5)), "--streams", "1,2", *FEW
    threads = [run["device"]["threads"] for run in report(*arguments)["runs"]]
    assert threads == [get_threads(), max(get_threads() - 1, 1)]
    assert all(heading in cli(*arguments).stdout for heading in ("Streams", "p99 ms", "Images/s"))


@pytest.mark.parametrize("only", [[], ["--layer", "kept"]])
@pytest.mark.parametrize("kept", [1, 3])
def test_real_inputs_decide_the_work(report, model, on, only, kept):
    net = model(*SELECTING)
    np.savez("in.npz", x=normal(4, 3), keep=np.where(np.arange(4) < kept, 1.0, -1)[:, None])
    found = report("time", net, "--input", "in.npz", "--forward-only", *only, *FEW, *on)
    assert found["blobs"]["kept"] == [kept, 3] and found["inputs"] == ["in.npz"]


def test_a_report_never_replaces_an_input(cli, model):
    net = model(*SELECTING)
    np.save("x.npy", normal(4, 3))
    assert "would replace an input" in cli("time", net, "--input", "x=x.npy", "--json", "x.npy", status=2).stderr


def test_the_function_gives_the_commands_report(report, on):
    found, expected = time_net(caffe.Net(LENET, caffe.TRAIN), iterations=3), report("time", LENET, *FEW, *on)
    assert found.keys() == expected.keys()
    for key in ("model", "name", "phase", "device", "blobs", "macs", "backward_macs"):
        assert found[key] == expected[key]
    assert [step["layers"] for step in found["steps"]] == [step["layers"] for step in expected["steps"]]


def test_the_function_times_the_nets_present_inputs(device):
    net = make_net(*SELECTING)
    for name, values in {"x": normal(6, 3), "keep": np.array([[1], [0], [0], [0], [1], [0]])}.items():
        net.blobs[name].reshape(*values.shape)
        net.blobs[name].data[...] = values
    found = time_net(net, iterations=3, streams=2)
    assert found["blobs"]["kept"] == [2, 3] and found["backward_ms"] is None and found["streams"] == 2


def test_the_function_leaves_the_net_and_the_process_as_they_were(device, in_tmp):
    def state():
        blobs = [*net.blobs.values(), *itertools.chain(*net.params.values())]
        values = [(blob.data.tolist(), blob.diff.tolist()) for blob in blobs]
        return values, random_state(), get_threads(), current_device(), list(in_tmp.iterdir())

    lines = [FORCE, inputs(x=(2, 3, 4, 4)), conv("x", "c", 2), layer("BatchNorm", "c", "n"), layer("Dropout", "n", "d")]
    net = make_net(*lines, layer("Eltwise", "c d", "y"), phase=caffe.TRAIN)
    net.forward(x=normal(2, 3, 4, 4))
    before = state()
    assert time_net(net, iterations=3)["backward_ms"] and state() == before


@pytest.mark.parametrize("options", [{"iterations": 0}, {"streams": -1}, {"iterations": 1, "max_seconds": 1}])
def test_the_function_refuses_bad_options(options):
    with pytest.raises(caffe.CaffeError, match=next(iter(options))):
        time_net(make_net(*SELECTING), **options)
