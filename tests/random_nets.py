"""Seeded random nets: odd sizes, branches, in-place layers, shared and frozen parameters, and both phases."""

import math
import random
import re

import numpy as np

from caffe import CaffeError, Gradients
from caffe.graph import build_graph
from caffe_prototxt.nets import parse_net
from tests.support import inputs, layer

# In Caffe, only these work in place, and only after layers that do not read their own tops again.
SAFE_IN_PLACE = {"ReLU", "BatchNorm", "Scale", "Bias", "PReLU"}
SAFE_BEFORE_IN_PLACE = {"Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "Scale", "Bias"}


class Builder:
    """With `like_caffe`, it keeps to what Caffe 1.0 has, gets right and repeats."""

    def __init__(self, seed, like_caffe):
        self.r, self.like_caffe = random.Random(seed), like_caffe
        self.lines, self.shapes, self.makers, self.read = [], {}, {}, set()

    def new_input(self, stem, shape):
        name = f"{stem}_in{len(self.lines)}"
        self.lines.insert(0, inputs(**{name: shape}).replace('"input"', f'"{name}"'))
        return name

    def grow(self):
        """Try to add one layer, and take it back if the net cannot be built."""
        r, before = self.r, list(self.lines)
        x = r.choice(list(self.shapes)) if r.random() < 0.3 else list(self.shapes)[-1]
        kind = r.choice(COMMON * 5 + RARE)
        loses_gradient = kind == "Flatten" and self.makers[x] in ("Reshape", "LSTM", "RNN")
        if self.like_caffe and (kind in ("Swish", "Clip", "Dropout") or loses_gradient):
            return
        bottoms, tops, text = getattr(self, kind.lower(), self.plain)(x, self.shapes[x])
        name = f"{kind.lower()}{len(self.lines)}"
        names = [f"{name}_{index}" for index in range(tops)]
        safe = (
            kind in SAFE_IN_PLACE and self.makers[x] in SAFE_BEFORE_IN_PLACE and x not in self.read and "-" not in text
        )
        if tops == 1 and r.random() < 0.6 and (safe or (not self.like_caffe and kind in COMMON[3:] + NEURONS)):
            names = [x]
        if tops and kind in COMMON and r.random() < 0.1:
            text += r.choice([" propagate_down: false" * len(bottoms), " loss_weight: 0.5" * tops * (names != [x])])
        if self.like_caffe and kind == "Scale" and "propagate_down" in text:  # Caffe leaves scratch values in the diff.
            return
        self.lines.append(layer(kind, " ".join(bottoms), " ".join(names), text, name))
        try:
            graph = build_graph(parse_net("\n".join(self.lines)), np.float32, Gradients())
        except CaffeError:
            self.lines = before
            return
        shapes = {value.name: shape for value, shape in graph.shapes.items()}
        if any(math.prod(shapes[top]) > 30_000 for top in names):
            self.lines = before
            return
        self.read = (self.read | set(bottoms)) - set(names)
        for top in names:
            if len(shapes[top]) > 1 and kind not in ("ArgMax", "Threshold"):
                self.shapes.pop(top, None)
                self.shapes[top], self.makers[top] = shapes[top], kind

    def like(self, shape):
        return self.r.choice(
            [name for name, other in self.shapes.items() if other == shape] + [None]
        ) or self.new_input("x", shape)

    def axis(self, shape):
        return self.r.randrange(-len(shape), len(shape))

    def flag(self):
        return self.r.choice(["true", "false"])

    def window(self, shape):
        r = self.r
        if len(shape) == 4 and r.random() < 0.25:
            bounds = {"kernel": (1, 5), "stride": (1, 2), "pad": (0, 1)}
            return " ".join(f"{name}_{axis}: {r.randint(*bounds[name])}" for name in bounds for axis in "hw")
        kernel, stride, pad = r.choice([1, 1, 2, 3, 3, 3, 4, 5]), r.choice([1, 1, 1, 2, 3]), r.choice([0, 0, 1, 1, 2])
        return f"kernel_size: {kernel} stride: {stride} pad: {pad}"

    # Each method gives a layer's bottoms, its number of tops and its parameters.

    def plain(self, x, shape):
        return [x], 1, ""

    def convolution(self, x, shape):
        r = self.r
        group = r.choice([1, 1, 1, shape[1], *(count for count in (2, 3, 4) if shape[1] % count == 0)])
        outputs = group * (r.choice([1, 1, 2]) if group == shape[1] > 1 else r.choice([1, 3, 8, 16, 17, 24, 40, 70]))
        frozen = r.choice(["", "", "", "param { lr_mult: 0 }"])
        text = f"num_output: {outputs} group: {group} dilation: {r.choice([1, 1, 1, 2])} bias_term: {self.flag()}"
        return [x], 1, f"{frozen} convolution_param {{ {text} {self.window(shape)} }}"

    deconvolution = convolution

    def im2col(self, x, shape):
        return [x], 1, f"convolution_param {{ {self.window(shape)} }}"

    def pooling(self, x, shape):
        r, stride = self.r, self.r.randint(1, 3)
        # A stride above the kernel can leave a window outside the input, which Caffe gets wrong.
        kernel = r.randint(stride if self.like_caffe else 1, 4)
        window = r.choice(
            [f"kernel_size: {kernel} stride: {stride} pad: {r.randint(0, 2)}"] * 5 + ["global_pooling: true"]
        )
        return [x], 1, f"pooling_param {{ pool: {r.choice(['MAX', 'AVE'])} {window} }}"

    def spp(self, x, shape):
        return [x], 1, f"spp_param {{ pyramid_height: {self.r.randint(1, 3)} pool: {self.r.choice(['MAX', 'AVE'])} }}"

    def innerproduct(self, x, shape):
        r = self.r
        outputs, axis, transpose = r.choice([1, 5, 33]), r.choice([1, 1, -1]), r.choice(["false", self.flag()])
        text = f"num_output: {outputs} axis: {axis} transpose: {transpose}"
        shared = r.choice(["", f"param {{ name: 'weights {text} {shape}' }}"])
        return [x], 1, f"{shared} inner_product_param {{ {text} bias_term: {self.flag()} }}"

    def relu(self, x, shape):
        return [x], 1, f"relu_param {{ negative_slope: {self.r.choice([0, 0, 0, 0.2, -0.5])} }}"

    def prelu(self, x, shape):
        return [x], 1, f"prelu_param {{ channel_shared: {self.r.choice(['false', self.flag()])} }}"

    def batchnorm(self, x, shape):
        frozen = (
            "use_global_stats: true"
            if math.prod(shape) < 8 * shape[1]
            else self.r.choice(["", f"use_global_stats: {self.flag()}"])
        )
        return [x], 1, f"batch_norm_param {{ {frozen} eps: 0.01 moving_average_fraction: 0.9 }}"

    def broadcast(self, x, shape):
        r, axis = self.r, self.r.choice([1, 1, 1, self.axis(shape)])
        if r.random() < 0.2:
            return [x, self.new_input("x", shape[axis:][: r.randint(1, 2)])], f"axis: {axis}"
        return [x], f"axis: {axis} num_axes: {r.choice([1, 1, 1, 0, -1])}"

    def scale(self, x, shape):
        bottoms, text = self.broadcast(x, shape)
        return bottoms, 1, f"scale_param {{ {text} bias_term: {self.flag()} }}"

    def bias(self, x, shape):
        bottoms, text = self.broadcast(x, shape)
        return bottoms, 1, f"bias_param {{ {text} }}"

    def eltwise(self, x, shape):
        text = self.r.choice(["", "", "", "coeff: [0.5, -2]", "operation: PROD", "operation: MAX"])
        return self.r.sample([x, self.like(shape)], 2), 1, f"eltwise_param {{ {text} }}"

    def concat(self, x, shape):
        axis = self.r.choice([1, 1, self.axis(shape)]) % len(shape)
        other = self.new_input("x", (*shape[:axis], self.r.randint(1, 5), *shape[axis + 1 :]))
        return [x, other, self.like(shape)], 1, f"concat_param {{ axis: {axis} }}"

    def slice(self, x, shape):
        return (
            [x],
            2,
            f"slice_param {{ axis: {self.r.choice([1, self.axis(shape)])} {self.r.choice(['', 'slice_point: 1'])} }}",
        )

    def crop(self, x, shape):
        model = self.new_input("x", [self.r.randint(1, size) for size in shape])
        return [x, model], 1, f"crop_param {{ axis: {self.axis(shape)} offset: {self.r.randint(0, 1)} }}"

    def lrn(self, x, shape):
        r = self.r
        region, size = r.choice(["ACROSS_CHANNELS"] * 3 + ["WITHIN_CHANNEL"]), r.choice([1, 3, 5, 7])
        beta = r.choice([0.75, 0.75, 0.5])
        return [x], 1, f"lrn_param {{ local_size: {size} beta: {beta} k: 2 norm_region: {region} }}"

    def mvn(self, x, shape):
        return [x], 1, f"mvn_param {{ across_channels: {self.flag()} normalize_variance: {self.flag()} eps: 0.01 }}"

    def softmax(self, x, shape):
        return [x], 1, f"softmax_param {{ axis: {self.r.choice([1, self.axis(shape)])} }}"

    def flatten(self, x, shape):
        return [x], 1, f"flatten_param {{ axis: {self.axis(shape)} end_axis: {self.r.choice([-1, self.axis(shape)])} }}"

    def reshape(self, x, shape):
        dims = self.r.choice([[0, -1], [0, 0, -1], [0, 1, -1, 1], [-1, 2, 1], [0, 0, 1, -1]])
        return [x], 1, f"reshape_param {{ shape {{ dim: {dims} }} }}"

    def tile(self, x, shape):
        return [x], 1, f"tile_param {{ axis: {self.axis(shape)} tiles: {self.r.randint(1, 3)} }}"

    def reduction(self, x, shape):
        operation = self.r.choice(["SUM", "ASUM", "SUMSQ", "MEAN"])
        return [x], 1, f"reduction_param {{ operation: {operation} axis: {self.axis(shape)} coeff: 0.1 }}"

    def power(self, x, shape):
        return (
            [x],
            1,
            f"power_param {{ power: {self.r.choice([0, 1, 1, 2])} scale: -0.5 shift: {self.r.choice([0, 0.3])} }}",
        )

    def exp(self, x, shape):
        return [x], 1, f"exp_param {{ base: {self.r.choice([-1, 2, 0.5])} scale: 0.1 shift: 0.2 }}"

    def log(self, x, shape):
        return [self.new_input("pos", shape)], 1, f"log_param {{ base: {self.r.choice([-1, 10])} scale: 2 shift: 0.2 }}"

    def clip(self, x, shape):
        return [x], 1, "clip_param { min: -0.5 max: 1 }"

    def argmax(self, x, shape):
        axis = self.r.choice(["", f"axis: {self.axis(shape)}"])
        return (
            [self.new_input("x", shape)],
            1,
            f"argmax_param {{ top_k: {self.r.randint(1, 3)} out_max_val: {self.flag()} {axis} }}",
        )

    def batchreindex(self, x, shape):
        return [x, self.new_input(f"label_{shape[0]}", [self.r.randint(1, 5)])], 1, ""

    def embed(self, x, shape):
        return (
            [self.new_input("label_6", shape[:2])],
            1,
            f"embed_param {{ input_dim: 6 num_output: 5 bias_term: {self.flag()} }}",
        )

    def lstm(self, x, shape):
        static = [self.new_input("x", [shape[1], 3])] * self.r.randint(0, 1)
        return (
            [x, self.new_input("cont", shape[:2]), *static],
            1,
            f"recurrent_param {{ num_output: {self.r.randint(1, 5)} }}",
        )

    rnn = lstm

    def loss_param(self):
        ignored, mode = self.r.choice(["", "ignore_label: 0"]), self.r.choice(["FULL", "VALID", "BATCH_SIZE", "NONE"])
        return f"loss_param {{ {ignored} normalization: {mode} }}"

    def softmaxwithloss(self, x, shape):
        return [x, self.new_input(f"label_{shape[1]}", shape[:1] + shape[2:])], 1, self.loss_param()

    def infogainloss(self, x, shape):
        bottoms, _, text = self.softmaxwithloss(x, shape)
        return [*bottoms, self.new_input("pos", [1, 1, shape[1], shape[1]])], 1, text

    def sigmoidcrossentropyloss(self, x, shape):
        return [x, self.new_input("label_2", shape)], 1, self.loss_param()

    def euclideanloss(self, x, shape):
        return [x, self.like(shape)], 1, "loss_weight: 0.1"

    def hingeloss(self, x, shape):
        return (
            [x, self.new_input(f"label_{shape[1]}", shape[:1])],
            1,
            f"hinge_loss_param {{ norm: L{self.r.randint(1, 2)} }}",
        )

    def contrastiveloss(self, x, shape):
        bottoms = [self.new_input("x", shape[:2]), self.new_input("x", shape[:2]), self.new_input("label_2", shape[:1])]
        return bottoms, 1, f"contrastive_loss_param {{ margin: 4 legacy_version: {self.flag()} }}"

    def silence(self, x, shape):
        return [x], 0, ""


COMMON = ["Convolution", "Convolution", "Pooling", "ReLU", "ReLU", "BatchNorm", "Scale", "Eltwise"]
NEURONS = [
    "Sigmoid",
    "TanH",
    "AbsVal",
    "BNLL",
    "ELU",
    "Swish",
    "Clip",
    "Power",
    "Exp",
    "PReLU",
    "Bias",
    "Dropout",
    "LRN",
]
RARE = [
    *NEURONS,
    *["Deconvolution", "InnerProduct", "Concat", "Slice"] * 2,
    *["Im2col", "SPP", "Crop", "MVN", "Softmax", "Flatten", "Reshape", "Tile", "Reduction", "Log", "ArgMax"],
    *["BatchReindex", "Embed", "LSTM", "RNN", "Silence", "SoftmaxWithLoss", "InfogainLoss", "EuclideanLoss"],
    *["SigmoidCrossEntropyLoss", "HingeLoss", "ContrastiveLoss"],
]


def random_net(seed, like_caffe=False):
    """The text of a net. Its first line is a comment that names its phase."""
    builder = Builder(seed, like_caffe)
    r = builder.r
    spatial = [r.randint(1, 13) for _ in range(r.choice([0, 1, 2, 2, 2, 2, 2, 2, 3]))]
    shape = (r.randint(1, 4), r.choice([1, 2, 3, 5, 8, 16, 20, 33, 48]), *spatial)
    builder.lines.append(inputs(x=shape))
    builder.shapes["x"], builder.makers["x"] = shape, "Input"
    wanted = r.choice([1, 2, 4, 6, 9, 12])
    while sum('"Input"' not in line for line in builder.lines) < wanted:
        builder.grow()
    body = "\n".join(builder.lines)
    unforceable = like_caffe and re.search("InfogainLoss|BatchReindex|Embed|ArgMax", body)
    forced = "force_backward: true\n" if r.random() < 0.7 and not unforceable else ""
    return f"# phase: {r.choice(['TRAIN', 'TEST'])}\n{forced}{body}\n"
