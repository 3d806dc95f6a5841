import importlib.metadata
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from caffe_kernels.cache import cached, entry_path
from caffe_kernels.cpu.jit import native
from tests.solvers.support import finish, start
from tests.support import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CAFFE_PY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once_for_each_key():
    found = [cached("kind", key, made.encode) for key, made in ["a1", "b2", "a3"]]
    assert found == [b"1", b"2", b"1"]


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_replaced(damage):
    cached("kind", "key", lambda: b"first")
    path = entry_path("kind", "key")
    path.write_bytes(damage(path.read_bytes()))
    assert [cached("kind", "key", made.encode) for made in ("second", "third")] == [b"second", b"second"]


def test_a_cache_that_cannot_be_written_gives_one_warning(folder, caplog):
    folder.write_text("a file in its place")
    assert [cached("kind", key, key.encode) for key in "ab"] == [b"a", b"b"]
    (warning,) = caplog.messages
    assert re.match(rf"{re.escape(str(folder))}.* set CAFFE_PY_CACHE", warning)


def test_two_runs_fill_an_empty_cache_at_once(folder):
    runs = [start("test-layer", "--type", "Sigmoid", "--shape", "2x8") for _ in range(2)]
    assert not any("warning" in finish(run) for run in runs)
    written = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    finish(start("test-layer", "--type", "Sigmoid", "--shape", "2x8"))
    assert written and written == {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    assert not any(path.suffix == ".tmp" for path in written)


def test_the_cpu_kernels_fingerprint_follows_sources_in_every_folder(tmp_path):
    def fingerprint():
        program = "from caffe_kernels.cpu.jit import native; print(native.fingerprint())"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)

    copy = shutil.copytree(ROOT / "caffe_kernels", tmp_path / "caffe_kernels")
    found = [fingerprint(), fingerprint()]
    for folder in (".", "cpu/conv", "cpu/jit", "cpu/ops", "cpu/runtime"):
        with max((copy / folder).glob("*.py")).open("a") as source:
            source.write("# An edit\n")
        found.append(fingerprint())
    assert found[0] == found[1] and len(set(found)) == 6


def test_the_fingerprint_covers_every_function_that_kernels_inline():
    program = """
import inspect, caffe_kernels.cpu
from caffe_kernels.cpu.jit.language import INLINE_FUNCTIONS
print(*map(inspect.getfile, INLINE_FUNCTIONS), sep="\\n")
"""
    files = set(map(Path, subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).splitlines()))
    assert files and files <= set(native.sources())


def test_the_fingerprint_names_numbas_version():
    assert f"numba-{importlib.metadata.version('numba')}" in native.fingerprint()
