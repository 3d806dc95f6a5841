"""What `caffe-py run` does with a folder, as a pycaffe script: pycaffe_images.py MODEL WEIGHTS FOLDER"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import caffe

net = caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2])
batch, paths = net.blobs[net.inputs[0]].data, sorted(Path(sys.argv[3]).iterdir())
for start in range(0, len(paths), len(batch)):
    for index, path in enumerate(paths[start : start + len(batch)]):
        image = Image.open(path).resize(batch.shape[:1:-1], Image.BILINEAR)
        batch[index] = np.asarray(image).transpose(2, 0, 1)[::-1]
    print(np.argsort(-net.forward()[net.outputs[0]].reshape(len(batch), -1))[:, :5])
