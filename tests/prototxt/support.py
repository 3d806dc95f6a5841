"""A small net, solver and weights to write."""

import numpy as np

from caffe_prototxt.schema import BlobProto, LayerParameter

NET = '# a net\nname: "small"\nlayer {\n  name: "act" # it\n  type: "ReLU"\n}\n'
SOLVER = '# a solver\nnet: "small.prototxt"\nbase_lr: 0.5 # it\nmax_iter: 7\n'
LAYERS = [(LayerParameter(name="a"), [np.ones((2, 3), np.float32), np.ones(2, np.float32)])]
SMALL = BlobProto(shape={"dim": [2]}, data=[1, 2])
