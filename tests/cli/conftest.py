import json

import pytest
from click.testing import CliRunner

from caffe_cli.main import main


@pytest.fixture
def cli():
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def report(cli):
    return lambda *arguments, **expected: json.loads(cli(*arguments, "--json", "-", **expected).stdout)


@pytest.fixture
def on(device):
    """The options that choose the test's device."""
    return ["--gpu", 0] if device.is_gpu else []


@pytest.fixture
def model(in_tmp):
    def write(*lines):
        (in_tmp / "net.prototxt").write_text("\n".join(lines), encoding="utf-8")
        return "net.prototxt"

    return write


@pytest.fixture
def with_ceilings(monkeypatch):
    """Round figures, in place of whatever the cache has."""
    figures = {"memory_bytes_per_second": 1e10, "launch_ms": 1e-4, "timer_ms": 0, "measured": "2020-01-01"}
    saved = [figures | {"flops_per_second": {"fp32": 1e11}}]
    monkeypatch.setattr("caffe_cli.devices.ceilings.saved_ceilings", lambda device: saved)
    return saved[0]
