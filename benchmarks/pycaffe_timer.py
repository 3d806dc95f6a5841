"""Print the mean milliseconds of a net's pass, through pycaffe's names alone: pycaffe_timer.py NET True|False

The last argument adds backward. It runs under BVLC Caffe's Python 3.6 too.
"""

import sys
import time

import numpy as np

import caffe

SECONDS = 0.4

net, rng = caffe.Net(sys.argv[1], caffe.TRAIN), np.random.RandomState(0)
for blob in [*(net.blobs[name] for name in net.inputs), *(blob for blobs in net.params.values() for blob in blobs)]:
    blob.data[...] = rng.uniform(0.01, 0.99, blob.data.shape)  # valid as labels, indices and probabilities too
for name in net.outputs:
    net.blobs[name].diff[...] = rng.standard_normal(net.blobs[name].diff.shape)


def iterate(seconds: float) -> float:
    start, count = time.perf_counter(), 0
    while count < 5 or time.perf_counter() - start < seconds:
        net.forward()
        if sys.argv[2] == "True":
            net.backward()
        count += 1
    return (time.perf_counter() - start) / count * 1e3


iterate(SECONDS / 4)
print(iterate(SECONDS))
