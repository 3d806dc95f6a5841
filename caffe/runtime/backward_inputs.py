"""Which blobs' data Caffe's layers read in backward, and so which edits since forward change their gradients."""

from caffe.graph import Node, Value

_READ_TOPS = {"ELU", "Eltwise", "Exp", "LRN", "MVN", "Power", "Python", "Sigmoid", "Softmax", "Swish", "TanH"}
# These read no bottom, or work from what forward saved, such as the positions of the maxima.
_READ_NO_BOTTOM = {
    *("BatchNorm", "Bias", "Concat", "Crop", "Dropout", "EuclideanLoss", "Exp", "Flatten", "Pooling", "Reshape"),
    *("SPP", "Sigmoid", "Slice", "Softmax", "Split", "TanH", "Tile"),
}
# These save what they need of the predictions, and read the labels again. Contrastive loss has two predictions.
_SAVED_PREDICTIONS = {
    "ContrastiveLoss": 2,
    "HingeLoss": 1,
    "InfogainLoss": 1,
    "SigmoidCrossEntropyLoss": 1,
    "SoftmaxWithLoss": 1,
}
_SAVE_BOTTOM_IN_PLACE = {"PReLU", "Scale"}


def backward_inputs(node: Node) -> list[Value]:
    kind, bottoms, tops = node.layer.type, node.bottoms, node.tops
    if not node.backward:
        return []
    if kind == "Eltwise" and (param := node.layer.spec.eltwise_param).operation != param.PROD:
        return []
    if kind in _READ_NO_BOTTOM:
        bottoms = []
    elif kind in _SAVE_BOTTOM_IN_PLACE and bottoms[0].name == tops[0].name:
        bottoms = bottoms[1:]
    return bottoms[_SAVED_PREDICTIONS.get(kind, 0) :] + (tops if kind in _READ_TOPS else [])
