"""Write the large example nets, from the tables in their papers, and the small examples' data.

Run it from the project's root. Weights have no fillers: `caffe-py time` gives them random values.
"""

import shutil
from pathlib import Path

from caffe_layers.data import samples

EXAMPLES = Path("examples")


class Writer:
    """Each method adds layers, and returns the name of their top."""

    def __init__(self, name: str, paper: str, side: int) -> None:
        self.lines = [f"# {paper}", "# Written by tools/write_examples.py.", f'name: "{name}"']
        self.layer("data", "Input", [], f"input_param {{ shape {{ dim: [1, 3, {side}, {side}] }} }}")

    def layer(self, name: str, kind: str, bottoms: list[str], param: str = "", top: str = "") -> str:
        wires = [*(f'bottom: "{bottom}"' for bottom in bottoms), f'top: "{top or name}"']
        self.lines.append(" ".join(filter(None, [f'layer {{ name: "{name}" type: "{kind}"', *wires, param, "}"])))
        return top or name

    def in_place(self, x: str, suffix: str, kind: str, param: str = "") -> str:
        return self.layer(f"{x}_{suffix}", kind, [x], param, top=x)

    def relu(self, x: str) -> str:
        return self.in_place(x, "relu", "ReLU")

    def dropout(self, x: str, ratio: float = 0.5) -> str:
        return self.in_place(x, "drop", "Dropout", f"dropout_param {{ dropout_ratio: {ratio} }}")

    def conv(self, name: str, x: str, outputs: int, size: int, **more: object) -> str:
        fields = {"num_output": outputs, "kernel_size": size, "pad": size // 2} | more
        defaults = {("pad", 0), ("stride", 1), ("bias_term", "true")}
        text = " ".join(f"{key}: {value}" for key, value in fields.items() if (key, value) not in defaults)
        return self.layer(name, "Convolution", [x], f"convolution_param {{ {text} }}")

    def conv_relu(self, name: str, x: str, outputs: int, size: int, **more: object) -> str:
        return self.relu(self.conv(name, x, outputs, size, **more))

    def conv_norm(self, name: str, x: str, outputs: int, size: int, **more: object) -> str:
        x = self.in_place(self.conv(name, x, outputs, size, **{"bias_term": "false"} | more), "bn", "BatchNorm")
        return self.in_place(x, "scale", "Scale", "scale_param { bias_term: true }")

    def pool(self, name: str, x: str, param: str = "kernel_size: 3 stride: 2") -> str:
        return self.layer(name, "Pooling", [x], f"pooling_param {{ {param} }}")

    def lrn(self, name: str, x: str) -> str:
        return self.layer(name, "LRN", [x], "lrn_param { local_size: 5 alpha: 0.0001 beta: 0.75 }")

    def dense(self, name: str, x: str, outputs: int) -> str:
        return self.layer(name, "InnerProduct", [x], f"inner_product_param {{ num_output: {outputs} }}")

    def softmax(self, x: str) -> "Writer":
        self.layer("prob", "Softmax", [x])
        return self


def alexnet() -> Writer:
    net = Writer("AlexNet", "Krizhevsky, Sutskever and Hinton, 2012.", 227)
    x = net.pool("pool1", net.lrn("norm1", net.conv_relu("conv1", "data", 96, 11, stride=4, pad=0)))
    x = net.pool("pool2", net.lrn("norm2", net.conv_relu("conv2", x, 256, 5, group=2)))
    x = net.conv_relu("conv4", net.conv_relu("conv3", x, 384, 3), 384, 3, group=2)
    x = net.pool("pool5", net.conv_relu("conv5", x, 256, 3, group=2))
    for name in ("fc6", "fc7"):
        x = net.dropout(net.relu(net.dense(name, x, 4096)))
    return net.softmax(net.dense("fc8", x, 1000))


def vgg_a() -> Writer:
    net = Writer("VGG-A", "Simonyan and Zisserman, 2014: configuration A, without dropout and softmax.", 224)
    x = "data"
    for stage, (outputs, count) in enumerate([(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)], 1):
        for index in range(1, count + 1):
            x = net.conv_relu(f"conv{stage}_{index}", x, outputs, 3)
        x = net.pool(f"pool{stage}", x, "kernel_size: 2 stride: 2")
    net.dense("fc8", net.dense("fc7", net.dense("fc6", x, 4096), 4096), 1000)
    return net


def googlenet() -> Writer:
    net = Writer("GoogLeNet", "Szegedy and others, 2014, without the side classifiers.", 224)
    x = net.lrn("norm1", net.pool("pool1", net.conv_relu("conv1", "data", 64, 7, stride=2)))
    x = net.lrn("norm2", net.conv_relu("conv2", net.conv_relu("conv2_reduce", x, 64, 1), 192, 3))
    modules = {
        "3a": (64, 96, 128, 16, 32, 32),
        "3b": (128, 128, 192, 32, 96, 64),
        "4a": (192, 96, 208, 16, 48, 64),
        "4b": (160, 112, 224, 24, 64, 64),
        "4c": (128, 128, 256, 24, 64, 64),
        "4d": (112, 144, 288, 32, 64, 64),
        "4e": (256, 160, 320, 32, 128, 128),
        "5a": (256, 160, 320, 32, 128, 128),
        "5b": (384, 192, 384, 48, 128, 128),
    }
    for name, (one, before_three, three, before_five, five, after_pool) in modules.items():
        if name.endswith("a"):
            x = net.pool(f"pool{int(name[0]) - 1}", x)
        branches = [
            net.conv_relu(f"{name}_1x1", x, one, 1),
            net.conv_relu(f"{name}_3x3", net.conv_relu(f"{name}_3x3_reduce", x, before_three, 1), three, 3),
            net.conv_relu(f"{name}_5x5", net.conv_relu(f"{name}_5x5_reduce", x, before_five, 1), five, 5),
            net.conv_relu(f"{name}_proj", net.pool(f"{name}_pool", x, "kernel_size: 3 pad: 1"), after_pool, 1),
        ]
        x = net.layer(name, "Concat", branches)
    return net.softmax(net.dense("fc", net.dropout(net.pool("pool5", x, "pool: AVE kernel_size: 7"), 0.4), 1000))


def resnet50() -> Writer:
    net = Writer("ResNet-50", "He, Zhang, Ren and Sun, 2015.", 224)
    x = net.pool("pool1", net.relu(net.conv_norm("conv1", "data", 64, 7, stride=2, bias_term="true")))
    for stage, (width, count) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 2):
        for block in "abcdef"[:count]:
            name, stride = f"res{stage}{block}", 2 if block == "a" and stage > 2 else 1
            shortcut = net.conv_norm(f"{name}_0", x, 4 * width, 1, stride=stride) if block == "a" else x
            x = net.relu(net.conv_norm(f"{name}_1", x, width, 1, stride=stride))
            x = net.relu(net.conv_norm(f"{name}_2", x, width, 3))
            x = net.relu(net.layer(name, "Eltwise", [shortcut, net.conv_norm(f"{name}_3", x, 4 * width, 1)]))
    return net.softmax(net.dense("fc", net.pool("pool5", x, "pool: AVE kernel_size: 7"), 1000))


def mobilenet_v2() -> Writer:
    paper = "Sandler and others, 2018, as Caffe users have it: plain ReLU, and the third halving one stage later."
    net = Writer("MobileNetV2", paper, 224)
    x, channels = net.relu(net.conv_norm("conv1", "data", 32, 3, stride=2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 1), (6, 96, 3, 2), (6, 160, 3, 2), (6, 320, 1, 1)]
    for stage, (expansion, outputs, count, stride) in enumerate(stages, 1):
        for index in range(count):
            name, wide = f"block{stage}_{index + 1}", expansion * channels
            y = net.relu(net.conv_norm(f"{name}_expand", x, wide, 1))
            y = net.relu(net.conv_norm(f"{name}_depthwise", y, wide, 3, group=wide, stride=1 if index else stride))
            y = net.conv_norm(f"{name}_project", y, outputs, 1)
            x, channels = net.layer(name, "Eltwise", [x, y]) if index else y, outputs
    x = net.pool("pool", net.relu(net.conv_norm("conv2", x, 1280, 1)), "pool: AVE global_pooling: true")
    return net.softmax(net.conv("fc", x, 1000, 1))


def squeezenet() -> Writer:
    net = Writer("SqueezeNet", "Iandola and others, 2016: version 1.1.", 227)
    x = net.conv_relu("conv1", "data", 64, 3, stride=2, pad=0)
    for index, width in enumerate([16, 16, 32, 32, 48, 48, 64, 64], 2):
        if index in (2, 4, 6):
            x = net.pool(f"pool{index - 1}", x)
        x = net.conv_relu(f"fire{index}_squeeze", x, width, 1)
        branches = [net.conv_relu(f"fire{index}_{size}x{size}", x, 4 * width, size) for size in (1, 3)]
        x = net.layer(f"fire{index}", "Concat", branches)
    x = net.conv_relu("conv10", net.dropout(x), 1000, 1)
    return net.softmax(net.pool("pool10", x, "pool: AVE global_pooling: true"))


def main() -> None:
    for write in (alexnet, googlenet, vgg_a, resnet50, mobilenet_v2, squeezenet):
        (EXAMPLES / f"{write.__name__}.prototxt").write_text("\n".join(write().lines) + "\n")
    shutil.rmtree(EXAMPLES / "data", ignore_errors=True)
    (EXAMPLES / "data").mkdir()
    samples.write_lmdb(EXAMPLES / "data")
    samples.write_hdf5(EXAMPLES / "data")


if __name__ == "__main__":
    main()
