"""Work that is timed through pycaffe's names alone, so that caffe-py and BVLC Caffe run the very same lines.

As a script it serves `BvlcCaffe`, a line of JSON at a time. It runs under Python 3.6 too.
"""

import itertools
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Callable, Iterable, List  # noqa: UP035

import numpy as np

import caffe

Times = List[float]  # noqa: UP006  # milliseconds, one for each part of the work
Sampler = Callable[[], Times]

_POLL = 0.01  # seconds


def timed(*parts: Callable[[], object]) -> Sampler:
    def milliseconds(part: Callable[[], object]) -> float:
        start = time.perf_counter()
        part()
        return (time.perf_counter() - start) * 1e3

    return lambda: [milliseconds(part) for part in parts]


def medians(samples: Iterable[Times]) -> Times:
    return [statistics.median(part) for part in zip(*samples)]  # noqa: B905


def sample_for(sample: Sampler, seconds: float) -> Times:
    """The medians over about `seconds`. The first sample is dropped as a warm-up, unless it takes very long."""
    start, samples = time.perf_counter(), [sample()]
    if time.perf_counter() - start < 10 * seconds:
        end, samples = time.perf_counter() + seconds, [sample()]
        while time.perf_counter() < end:
            samples.append(sample())
    return medians(samples)


def wait_for_idle_threads() -> None:
    """Idle threads spin for a while, on the cores that the next contender needs."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(_POLL)
        if time.process_time() - used < _POLL / 2:
            return


def _filled(stem: str, phase: int) -> "caffe.Net":
    net = caffe.Net(stem + ".prototxt", phase, weights=stem + ".caffemodel")
    for name, values in np.load(stem + ".npz").items():
        if name.endswith(" diff"):
            net.blobs[name[: -len(" diff")]].diff[...] = values
        else:
            net.blobs[name].data[...] = values
    return net


def layer(stem: str, name: str, backward: bool) -> Sampler:
    """One layer alone, without the Python in `forward` and `backward`."""
    net = _filled(stem, caffe.TRAIN)
    index = list(net._layer_names).index(name)
    return timed(*[lambda: net._forward(index, index), lambda: net._backward(index, index)][: 1 + backward])


def batches(model: str, count: int) -> Sampler:
    """The mean time of `count` batches, since a data layer has prefetched the first few."""
    net = caffe.Net(model, caffe.TRAIN)
    if net.layers[0].type == "MemoryData":
        shape = (4 * len(net.blobs["data"].data), *net.blobs["data"].data.shape[1:])
        net.set_input_arrays(np.ones(shape, np.float32), np.ones(shape[0], np.float32))
    sample = timed(*[net.forward] * count)
    return lambda: [statistics.mean(sample())]


def inference(stem: str) -> Sampler:
    net = _filled(stem, caffe.TEST)
    inputs = {name: net.blobs[name].data.copy() for name in net.inputs}
    return timed(lambda: net.forward(**inputs))


def iteration(model: str, train: bool) -> Sampler:
    """On a random input. With `train`, the model must have a loss."""
    net = caffe.Net(model, caffe.TRAIN if train else caffe.TEST)
    source = net.blobs[net.inputs[0]].data
    source[...] = np.random.RandomState(0).standard_normal(source.shape)
    for name, blobs in net.params.items():
        for blob in blobs if net.layer_dict[name].type == "BatchNorm" else ():
            blob.data[...] = 1
    return timed(lambda: (net.forward(), train and net.backward()))


def peak_mebibytes(model: str, train: bool) -> Sampler:
    """The whole process's peak memory, so this must be the first work that the process does."""
    run = iteration(model, train)
    run(), run()
    status = Path("/proc/self/status").read_text()  # The peak that getrusage gives is inherited from the parent.
    return lambda: [int(status.split("VmHWM:")[1].split()[0]) / 1024]


def files(model: str, folder: str) -> Sampler:
    net, weights, hdf5 = caffe.Net(model, caffe.TEST), folder + "/saved.caffemodel", folder + "/saved.h5"
    return timed(
        lambda: net.save(weights),
        lambda: net.save_hdf5(hdf5),
        lambda: caffe.Net(model, caffe.TEST, weights=weights),
        lambda: net.load_hdf5(hdf5),
        Path(weights).unlink,
        Path(hdf5).unlink,
    )


def first_result(model: str) -> Sampler:
    return timed(lambda: caffe.Net(model, caffe.TEST).forward())


def pyramids(model: str, growth: int) -> Sampler:
    """An image at eight sizes. With `growth`, each pyramid is that many pixels wider than the last."""
    net, widths = caffe.Net(model, caffe.TEST), itertools.count(640, growth)
    pixels = np.random.RandomState(0).rand(1, 3, 480, 2000).astype(np.float32)

    def pyramid() -> None:
        width = next(widths)
        for level in range(8):
            image = pixels[:, :, : int(480 * 0.7**level), : int(width * 0.7**level)]
            net.blobs["data"].reshape(*image.shape)
            net.forward(data=image)

    return timed(pyramid)


def serve() -> None:
    sample = timed()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        if name == "sample":
            answer = sample_for(sample, *arguments)
        else:
            sample = timed()  # The last net's memory is freed first.
            sample = globals()[name](*arguments)
            answer = sample()
        wait_for_idle_threads()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
