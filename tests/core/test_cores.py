"""The files are laid out as the kernel's cgroup-v2.rst, sched-bwc.rst and proc.rst describe them."""

import pytest

from caffe_core import cores, get_threads

V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "31 25 0:27 {} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset"


def v1(group, quota):
    return {f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota, f"cpu,cpuacct/{group}/cpu.cfs_period_us": 50000}


@pytest.fixture(autouse=True)
def sixteen_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "ROOT", tmp_path)
    monkeypatch.setattr(cores, "quota_cores", cores.quota_cores.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda process: set(range(16)), raising=False)
    monkeypatch.setattr("caffe_core.device._Settings.threads", None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("text", "threads"), [("3", 3), (" 4,2", 4), ("64", 16), ("", 16), ("0", 16), ("-2", 16), ("many", 16)]
)
def test_omp_num_threads_limits_the_default(text, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert (get_threads(), cores.usable_cores()) == (threads, 16)


@pytest.mark.parametrize(
    ("membership", "mount", "files", "threads"),
    [
        ("0::/", V2, {"cpu.max": "250000 100000"}, 3),
        ("0::/", V2, {"cpu.max": "10000 100000"}, 1),
        ("0::/", V2, {"cpu.max": "max 100000"}, 16),
        ("0::/", V2, {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b/c", V2, {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/../other", V2, {"cpu.max": "100000 100000"}, 16),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a/b\n0::/", V1.format("/"), v1("a", 200000) | v1("a/b", -1) | v1("x", 1000), 4),
        ("2:cpuacct,cpu:/docker/1", V1.format("/docker/1"), v1(".", 100000), 2),
        ("2:cpu,cpuacct:/a b/job", V1.format(r"/a\040b"), v1(".", 400000) | v1("job", 150000), 3),
    ],
)
def test_a_cpu_quota_limits_the_default(membership, mount, files, threads, tmp_path):
    files = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (
        files | {"proc/self/cgroup": membership, "proc/self/mountinfo": f"{CPUSET}\n{mount}"}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_threads() == cores.usable_cores() == threads
