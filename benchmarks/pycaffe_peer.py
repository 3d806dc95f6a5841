"""Run one iteration of a net for each line read, through pycaffe's names alone: pycaffe_peer.py NET BATCH True|False

The last argument adds backward. Each answer is the process's peak memory in KiB. It runs under Python 3.6 too.
"""

import resource
import sys

import numpy as np

import caffe

path, batch, train = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
net, rng = caffe.Net(path, caffe.TRAIN if train else caffe.TEST), np.random.RandomState(0)
source = net.blobs[net.inputs[0]]
source.reshape(batch, *source.data.shape[1:])
source.data[...] = rng.standard_normal(source.data.shape)
for name, blobs in net.params.items():
    for blob in blobs if net.layer_dict[name].type == "BatchNorm" else ():
        blob.data[...] = 1
for _ in sys.stdin:
    net.forward()
    if train:
        net.backward()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
