"""A Caffe classification net in PyTorch, ONNX Runtime and OpenVINO, each set up for speed.

Inference has BatchNorm and Scale folded into the convolutions. Training computes every parameter's
gradient and not the input's. Only the prototxt's reader is shared with caffe-py.
"""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from caffe_layers.vision.geometry import convolution_window
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import LayerParameter

PEERS = ("eager", "channels_last", "compile", "onnxruntime", "openvino")


class Call(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class ExportedLRN(torch.autograd.Function):
    """One ONNX node, for which the runtimes have kernels, instead of PyTorch's dozen small operations."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, size: int, alpha: float, beta: float) -> torch.Tensor:
        return x.clone()

    @staticmethod
    def symbolic(graph: Any, x: Any, size: int, alpha: float, beta: float) -> Any:
        return graph.op("LRN", x, size_i=size, alpha_f=alpha, beta_f=beta).setType(x.type())


class LRN(nn.LocalResponseNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if torch.onnx.is_in_onnx_export():
            return ExportedLRN.apply(x, self.size, self.alpha, self.beta)
        return super().forward(x)


def translate(layer: LayerParameter, x: torch.Tensor) -> nn.Module:
    conv, pool, lrn = layer.convolution_param, layer.pooling_param, layer.lrn_param
    match layer.type:
        case "Convolution" | "ConvolutionDepthwise" | "DepthwiseConvolution":
            kernel, *window = convolution_window(conv, 2)
            groups = x.shape[1] if layer.type == "ConvolutionDepthwise" else conv.group
            module = nn.Conv2d(x.shape[1], conv.num_output, kernel, *window, groups, conv.bias_term)
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
            return module
        case "InnerProduct":
            return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), layer.inner_product_param.num_output))
        case "Pooling" if pool.global_pooling:
            return nn.AdaptiveAvgPool2d(1) if pool.pool == pool.AVE else nn.AdaptiveMaxPool2d(1)
        case "Pooling" if pool.kernel_size:
            kind = nn.AvgPool2d if pool.pool == pool.AVE else nn.MaxPool2d
            return kind(pool.kernel_size, pool.stride, pool.pad, ceil_mode=pool.round_mode == pool.CEIL)
        case "LRN":
            return LRN(lrn.local_size, lrn.alpha, lrn.beta)
        case "BatchNorm":
            return nn.BatchNorm2d(x.shape[1])
        case "Dropout":
            return nn.Dropout(layer.dropout_param.dropout_ratio)
        case "ReLU" if not layer.relu_param.negative_slope:
            return nn.ReLU(inplace=layer.top == layer.bottom)
        case "PReLU" if not layer.prelu_param.channel_shared:
            return nn.PReLU(x.shape[1])
        case "Softmax":
            return nn.Softmax(1)
        case "Concat":
            return Call(lambda *inputs: torch.cat(inputs, 1))
        case "Eltwise" if len(layer.bottom) == 2 and not layer.eltwise_param.coeff:
            return Call(torch.add)
    raise ValueError(f"{layer.name}: this {layer.type} layer has no translation for the peers")


class Net(nn.Module):
    def __init__(self, path: Path, batch: int, train: bool) -> None:
        super().__init__()
        source, *layers = read_net(path).layer
        self.input, self.shape = source.top[0], [batch, *source.input_param.shape[0].dim[1:]]
        self.steps, self.blob_names = nn.ModuleList(), list[tuple[list[str], str]]()
        blobs = {self.input: torch.zeros(1, *self.shape[1:])}
        absorbed = {("BatchNorm", "Scale")} | (set() if train else {("Convolution", "BatchNorm")})
        for previous, layer in zip([source, *layers], layers, strict=False):
            bottoms, top = list(layer.bottom), layer.top[0]
            if (previous.type, layer.type) in absorbed and bottoms == list(previous.top):
                if isinstance(conv := self.steps[-1], nn.Conv2d) and conv.bias is None:
                    conv.bias = nn.Parameter(torch.randn(conv.out_channels) / 10)
                blobs[top], self.blob_names[-1] = blobs[bottoms[0]], (self.blob_names[-1][0], top)
                continue
            self.steps.append(translate(layer, blobs[bottoms[0]]).eval())
            self.blob_names.append((bottoms, top))
            with torch.no_grad():
                blobs[top] = self.steps[-1](*(blobs[name] for name in bottoms))
        self.output_shape = blobs[top].shape
        self.train(train)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        blobs = {self.input: x}
        for step, (bottoms, top) in zip(self.steps, self.blob_names, strict=True):
            x = blobs[top] = step(*[blobs[name] for name in bottoms])
        return x


def peer_pass(
    peer: str, path: Path, batch: int, train: bool, gpu: int | None, precision: str, acquire_device: Callable[[], None]
) -> Callable[[], object]:
    """A function that does one iteration. `acquire_device` is called between compiling and autotuning."""
    net = Net(path, batch, train)
    x = torch.randn(net.shape)
    if peer in ("onnxruntime", "openvino"):
        return _exported_pass(peer, net, x)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    layout = torch.contiguous_format if peer == "eager" else torch.channels_last
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    net, x = net.to(device, dtype, memory_format=layout), x.to(device, dtype, memory_format=layout)
    dy = torch.randn(batch, *net.output_shape[1:]).to(device, dtype)
    dy = dy.contiguous(memory_format=layout) if dy.dim() == 4 else dy

    def inductor(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx  # It starts CUDA, which must come after the fork.

        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compiled = compile_fx(graph, inputs)
        acquire_device()
        return compiled

    model = torch.compile(net, backend=inductor, dynamic=False) if peer == "compile" else net
    parameters = list(net.parameters())

    def run() -> None:
        with torch.set_grad_enabled(train):
            y = model(x)
            if train:
                torch.autograd.grad(y, parameters, dy)

    return _as_graph(run) if peer == "compile" and gpu is not None else run


def _as_graph(run: Callable[[], None]) -> Callable[[], object]:
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        run()
    return lambda tensors_in_use=run: graph.replay()


def _exported_pass(peer: str, net: Net, x: torch.Tensor) -> Callable[[], object]:
    model = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, x, model, input_names=["x"], dynamo=False)
    if peer == "onnxruntime":
        import onnxruntime

        session = onnxruntime.InferenceSession(model.getvalue())
        return lambda: session.run(None, {"x": x.numpy()})
    import openvino

    core, hints = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(core.read_model(model.getvalue()), "CPU", hints).create_infer_request()
    return lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)
