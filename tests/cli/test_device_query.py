import pytest

from caffe import CaffeError
from caffe_core import cuda


def test_device_query_succeeds_without_a_gpu_and_says_why(cli, report, monkeypatch):
    def no_gpu():
        raise CaffeError("no usable GPU: for this test")

    monkeypatch.setattr(cuda, "cupy", no_gpu)
    assert "no usable GPU: for this test" in cli("device_query").stdout
    assert report("device-query")["cpu"]["vector_bits"] in (128, 256, 512)
    cli("device-query", "--gpu", 0, status=2)


@pytest.mark.gpu
def test_device_query_describes_a_gpu(cli, report):
    document = report("device-query", "-gpu", 0)
    assert document["gpus"][0]["warp_size"] == 32 and document["versions"]["cudnn"].startswith("9.")
    assert "Number of multiprocessors" in cli("device-query").stdout
