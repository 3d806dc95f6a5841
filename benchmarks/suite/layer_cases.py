"""The uses of layers that are timed. A name starts with the type."""

from collections.abc import Sequence
from typing import NamedTuple

from caffe_core import Shape


class LayerCase(NamedTuple):
    param: str
    small: Sequence[Shape]  # the bottoms
    large: Sequence[Shape]
    tops: int = 1


def maps(param: str = "", count: int = 1, tops: int = 1) -> LayerCase:
    return LayerCase(param, [(1, 64, 14, 14)] * count, [(16, 64, 56, 56)] * count, tops)


def thin_maps(param: str) -> LayerCase:
    """For layers whose top is several times the bottom."""
    return LayerCase(param, [(1, 32, 14, 14)], [(16, 32, 28, 28)])


def scores(param: str = "", count: int = 1, labels: int = 1) -> LayerCase:
    return LayerCase(param, [(64, 10)] * count + [(64,)] * labels, [(256, 1000)] * count + [(256,)] * labels)


def sequences(param: str) -> LayerCase:
    return LayerCase(param, [(16, 1, 256), (16, 1)], [(35, 32, 256), (35, 32)])


NOT_TIMED = {"Input": "it has no work to do", "Silence": "it has no work to do"}

_NEURONS = ["AbsVal", "BNLL", "Dropout", "ELU", "Exp", "Log", "PReLU", "ReLU", "ReLU6", "Sigmoid", "Swish", "TanH"]
_DEPTHWISE = "num_output: 64 kernel_size: 3 pad: 1"
_SSD = "num_classes: 21 code_type: CENTER_SIZE keep_top_k: 200 confidence_threshold: 0.01"
_ANCHORS = "num_classes: 20 num_box: 3 biases: [1, 2, 3, 2, 4, 5] confidence_threshold: 0.6"

LAYER_CASES = {name: maps() for name in [*_NEURONS, "BatchNorm", "Bias", "LRN", "MVN", "Softmax", "Threshold"]} | {
    "Accuracy": scores("top_k: 5"),
    "ArgMax": scores("top_k: 5", labels=0),
    "ArgMax by pixel": maps("axis: 1"),
    "Axpy": LayerCase("", [(1, 64, 1, 1), *maps(count=2).small], [(16, 64, 1, 1), *maps(count=2).large]),
    "BatchReindex": LayerCase("", [(4, 64, 7, 7), (4,)], [(16, 64, 56, 56), (16,)]),
    "BN": maps("bn_mode: LEARN"),
    "CenterLoss": scores("num_output: 1000"),
    "Clip": maps("min: -1 max: 1"),
    "Concat": maps(count=2),
    "ContrastiveLoss": scores(count=2),
    "Convolution": maps("num_output: 64 kernel_size: 3"),
    "Convolution in 3-D": LayerCase("num_output: 32 kernel_size: 3", [(1, 16, 4, 14, 14)], [(4, 16, 8, 28, 28)]),
    "ConvolutionDepthwise": maps(_DEPTHWISE),
    "Crop": LayerCase("offset: 2", [(1, 64, 14, 14), (1, 1, 10, 10)], [(16, 64, 56, 56), (1, 1, 48, 48)]),
    "CropCenter": maps("crop_size: [0, 0, 2, 2]"),
    "Deconvolution": thin_maps("num_output: 32 kernel_size: 4 stride: 2"),
    "Deconvolution bilinear": thin_maps("num_output: 32 group: 32 kernel_size: 4 stride: 2 pad: 1 bias_term: false"),
    "Deconvolution by 32": LayerCase("num_output: 21 kernel_size: 64 stride: 32", [(1, 21, 4, 4)], [(1, 21, 16, 16)]),
    "Deconvolution to 3": LayerCase("num_output: 3 kernel_size: 4 stride: 2", [(1, 256, 14, 14)], [(4, 256, 56, 56)]),
    "DepthwiseConvolution": maps(f"{_DEPTHWISE} group: 64 stride: 2"),
    "DetectionOutput": LayerCase(
        f"{_SSD} nms_param {{ nms_threshold: 0.45 top_k: 400 }}",
        [(1, 4 * 1917), (1, 21 * 1917), (1, 2, 4 * 1917)],
        [(8, 4 * 8732), (8, 21 * 8732), (1, 2, 4 * 8732)],
    ),
    "Eltwise": maps(count=2),
    "Eltwise MAX": maps("operation: MAX", 2),
    "Eltwise of three": maps(count=3),
    "Eltwise PROD": maps("operation: PROD", 2),
    "Eltwise weighted": maps("coeff: [1, 0.2]", 2),
    "Embed": LayerCase("input_dim: 10000 num_output: 512", [(20, 1)], [(35, 64)]),
    "EuclideanLoss": maps(count=2),
    "Filter": LayerCase("", [(4, 64, 7, 7), (4,)], [(16, 64, 56, 56), (16,)]),
    "Flatten": maps(),
    "HDF5Output": LayerCase("file_name: 'unused'", [(64, 10), (64, 1)], [(256, 1000), (256, 1)], tops=0),
    "HingeLoss": scores(),
    "Im2col": thin_maps("kernel_size: 3"),
    "InfogainLoss": LayerCase("", [(64, 10), (64,), (10, 10)], [(256, 100), (256,), (100, 100)]),
    "InnerProduct": LayerCase("num_output: 1000", [(1, 1024)], [(64, 4096)]),
    "Interp": thin_maps("zoom_factor: 2"),
    "LRN within": maps("norm_region: WITHIN_CHANNEL"),
    "LSTM": sequences("num_output: 256"),
    "LSTMUnit": LayerCase("", [(1, 1, 256), (1, 1, 1024), (1, 1)], [(1, 128, 1024), (1, 128, 4096), (1, 128)], tops=2),
    "MultinomialLogisticLoss": scores(),
    "Normalize": maps("across_spatial: false channel_shared: false"),
    "Parameter": LayerCase("shape { dim: [64, 56, 56] }", [], []),
    "Permute": maps("order: [0, 2, 3, 1]"),
    "Pooling": maps("kernel_size: 3 stride: 2"),
    "Pooling global": maps("pool: AVE global_pooling: true"),
    "Pooling with positions": maps("kernel_size: 2 stride: 2", tops=2),
    "Power": maps("power: 2 scale: 0.5"),
    "PriorBox": maps("min_size: 30 max_size: 60 aspect_ratio: 2 img_size: 300"),
    "Proposal": LayerCase(
        "feat_stride: 16", [(1, 18, 14, 14), (1, 36, 14, 14), (1, 3)], [(1, 18, 38, 63), (1, 36, 38, 63), (1, 3)]
    ),
    "PSROIPooling": LayerCase(
        "spatial_scale: 0.0625 output_dim: 21 group_size: 7",
        [(1, 1029, 14, 14), (16, 5)],
        [(1, 1029, 38, 63), (300, 5)],
    ),
    "Python": maps("module: 'caffe_layers.python.sample' layer: 'Gain' param_str: '2'"),
    "Reduction": maps("axis: 1 operation: SUMSQ"),
    "Reorg": maps("stride: 2"),
    "Reshape": maps("shape { dim: [0, 2, -1, 0] }"),
    "Reverse": LayerCase("", [(16, 1, 256)], [(35, 32, 256)]),
    "RNN": sequences("num_output: 256"),
    "ROIPooling": LayerCase(
        "pooled_h: 7 pooled_w: 7 spatial_scale: 0.0625", [(1, 256, 14, 14), (16, 5)], [(1, 512, 38, 63), (300, 5)]
    ),
    "Scale": maps("bias_term: true"),
    "Scale by a bottom": LayerCase("axis: 0", [(1, 64, 14, 14), (1, 64)], [(16, 64, 56, 56), (16, 64)]),
    "ShuffleChannel": maps("group: 2"),
    "SigmoidCrossEntropyLoss": scores(count=2, labels=0),
    "Slice": maps(tops=2),
    "SmoothL1Loss": scores(count=2, labels=0),
    "SoftmaxWithLoss": scores(),
    "SoftmaxWithLoss by pixel": LayerCase("", [(1, 21, 32, 32), (1, 32, 32)], [(4, 21, 128, 128), (4, 128, 128)]),
    "Split": maps(tops=2),
    "SPP": thin_maps("pyramid_height: 3"),
    "Tile": maps("tiles: 2"),
    "Transpose": maps("dim: [3, 0, 1, 2]"),
    "Upsample": thin_maps("scale: 2"),
    "Upsample to positions": LayerCase("scale: 2", [(1, 32, 14, 14)] * 2, [(16, 32, 28, 28)] * 2),
    "YoloDetectionOutput": LayerCase(_ANCHORS, [(1, 75, 13, 13)], [(8, 75, 26, 26)]),
    "Yolov3DetectionOutput": LayerCase(
        f"{_ANCHORS} mask: [0, 1, 2] mask_group_num: 1 anchors_scale: 8", [(1, 75, 13, 13)], [(8, 75, 26, 26)]
    ),
}
