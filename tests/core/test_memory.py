import gc
import sys

import numpy as np
import pytest

from caffe_core import CPU, Device, SyncedMemory, cores, memory
from caffe_prototxt.errors import CaffeError
from tests.support import inputs, layer, make_net

MIB = 1 << 20


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files in which Linux describes memory."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    gc.collect()
    monkeypatch.setattr(cores, "ROOT", tmp_path)
    monkeypatch.setattr(memory._Allocated, "held", 0)
    write({"proc/meminfo": "MemTotal: 999999 kB\nMemAvailable:   256000 kB\nSwapFree: 0 kB\n"})
    return write


def test_zeros_that_were_never_written_count_until_they_are_freed(machine):
    first, second, third = (SyncedMemory(100 * MIB) for _ in range(3))
    first.on(CPU)
    second.on(CPU)
    with pytest.raises(MemoryError, match=r"100.0 MiB more makes 300.0 MiB needed so far, and 250.0 MiB is available"):
        third.on(CPU)
    del first
    assert third.on(CPU).size == 100 * MIB


def test_a_net_names_the_blob_that_memory_ran_out_at(machine):
    net = make_net(inputs(x=(1, 1024)), layer("Tile", "x", "y", "tile_param { tiles: 262144 }"))
    with pytest.raises(CaffeError, match=r"'y'.*: out of host memory: 1.0 GiB more"):
        net.forward()


@pytest.mark.parametrize(
    ("line", "folder", "names"),
    [
        ("0::/pod/job", "", ("max", "current", "inactive_file")),
        ("4:memory:/pod/job", "memory/", ("limit_in_bytes", "usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_containers_limit_counts_and_its_cached_files_give_way(line, folder, names, machine):
    group, (limit, usage, cached) = f"sys/fs/cgroup/{folder}pod", names
    files = {limit: "9000\n", usage: "7000\n", "stat": f"anon 5\n{cached} 500\n"}
    machine({f"{group}/memory.{name}": content for name, content in files.items()})
    machine({"proc/self/cgroup": f"9:pids:/\n{line}\n", f"{group}/job/memory.{limit}": "max\n"})
    assert memory.available_bytes() == 2500


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux kills instead of refusing.")
def test_a_temporary_array_beyond_what_is_available_raises_only_inside_the_bound(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 100 * MIB)
    monkeypatch.setattr(memory, "get_threads", lambda: 1)
    with memory.allocations_bounded(), pytest.raises(MemoryError):
        np.zeros(900 * MIB, np.uint8)
    assert np.zeros(900 * MIB, np.uint8).size


@pytest.mark.gpu
def test_a_full_gpu_says_what_was_needed_and_works_on():
    with pytest.raises(CaffeError, match=r"out of GPU memory: .* free of .*4,398,046,511,104 bytes"):
        SyncedMemory(1 << 42).on(Device(0))
    assert not SyncedMemory(MIB).on(Device(0)).any()
