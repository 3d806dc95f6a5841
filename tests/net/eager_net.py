"""A judge without plans or staleness: every blob is always filled, and the plain layers run on them one at a time."""

import numpy as np

from caffe_core import Blob, current_device


class EagerNet:
    """It takes the layers of `net`, and shares memory where the layers of BVLC Caffe call ShareData and ShareDiff."""

    def __init__(self, net):
        self.nodes, self.names, self.params = net.graph.nodes, net._layer_names, net.params
        self.blobs = {name: copy_of(blob) for name, blob in net.blobs.items()}
        self.saved = {}  # each layer's bottoms and tops after its last forward pass
        for node in self.nodes:
            node.layer.device = current_device()
            if node.layer.type in ("Split", "Flatten", "Reshape"):
                bottom = node.bottoms[0]
                for top in node.tops:
                    shares_diff = node.layer.type != "Split" and bottom.needs_diff
                    self.blobs[top.name] = self.blobs[bottom.name].alias(self.blobs[top.name].shape, not shares_diff)
                    self.blobs[top.name].diff[...] = top.loss_weight

    def forward(self, start=None, end=None):
        for node in self.between(start, end):
            bottoms, tops = self.copies(node.bottoms), self.copies(node.tops)
            node.layer.forward(bottoms, tops)
            self.saved[node] = bottoms, tops
            for value, top in zip(node.tops, tops, strict=True):
                self.blobs[value.name].data[...] = top.data

    def backward(self, start=None, end=None):
        for node in reversed(self.between(end, start)):
            if node.backward:
                bottoms, tops = self.saved[node]
                for value, top in zip(node.tops, tops, strict=True):
                    top.diff[...] = self.blobs[value.name].diff
                node.layer.backward(tops, node.propagate_down, bottoms)
                for value, bottom in zip(node.bottoms, bottoms, strict=True):
                    if value.needs_diff:
                        self.blobs[value.name].diff[...] = bottom.diff

    def between(self, first, last):
        return self.nodes[self.names.index(first or self.names[0]) : self.names.index(last or self.names[-1]) + 1]

    def copies(self, values):
        return [copy_of(self.blobs[value.name]) for value in values]


def copy_of(blob):
    copy = Blob(blob.shape)
    np.copyto(copy.data, blob.cpu_data())
    np.copyto(copy.diff, blob.cpu_diff())
    return copy
