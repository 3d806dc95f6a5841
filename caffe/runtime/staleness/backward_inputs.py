"""Which blobs' data BVLC Caffe's layers read in backward, and so which edits since forward change their gradients.

By default a layer reads all its bottoms and no top. The exceptions below describe Caffe's code, not our layers.
"""

from caffe.graph import Node, Value
from caffe_layers.layer import MANY

_READS_TOPS = {"ELU", "Eltwise", "Exp", "LRN", "MVN", "Power", "Python", "Sigmoid", "Softmax", "Swish", "TanH"}
# How many leading bottoms a type does not read, because its gradient needs none or forward saved what it needs.
_UNREAD_BOTTOMS = {
    **dict.fromkeys(["BatchNorm", "Bias", "Concat", "Crop", "Dropout", "EuclideanLoss", "Exp", "Flatten"], MANY),
    **dict.fromkeys(["Pooling", "Reshape", "SPP", "Sigmoid", "Slice", "Softmax", "Split", "TanH", "Tile"], MANY),
    **dict.fromkeys(["HingeLoss", "InfogainLoss", "SigmoidCrossEntropyLoss", "SoftmaxWithLoss"], 1),
    "ContrastiveLoss": 2,
}


def backward_inputs(node: Node) -> list[Value]:
    kind, eltwise = node.layer.type, node.layer.spec.eltwise_param
    if not node.backward or (kind == "Eltwise" and eltwise.operation != eltwise.PROD):
        return []
    if kind in ("PReLU", "Scale") and node.bottoms[0].name == node.tops[0].name:
        return node.bottoms[1:]  # In place, forward saves a copy of the first bottom.
    return node.bottoms[_UNREAD_BOTTOMS.get(kind, 0) :] + (node.tops if kind in _READS_TOPS else [])
