"""The layer cases in eager PyTorch, where it has the layer as a function or in a line.

Each function takes the bottoms and then the parameters, in Caffe's order and shapes.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.pycaffe_work import Sampler, timed
from caffe_core import Array

_GPU_QUEUE = 5  # calls between two waits for the GPU


@functools.cache
def _recurrent(kind: str, inputs: int, device: torch.device) -> torch.nn.Module:
    """An "LSTM" or "RNN" module, which keeps its weights as cuDNN wants them."""
    return getattr(torch.nn, kind)(inputs, 256, device=device)


def _pyramid(x: Tensor) -> Tensor:
    return torch.cat([F.adaptive_max_pool2d(x, bins).flatten(1) for bins in (1, 2, 4)], 1)


def _contrastive(a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
    distances = F.pairwise_distance(a, b)
    return torch.where(similar != 0, distances, F.relu(1 - distances)).square().mean() / 2


FUNCTIONS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "AbsVal": torch.abs,
    "Accuracy": lambda x, labels: (x.topk(5).indices == labels[:, None]).sum() / len(x),
    "ArgMax": lambda x: x.topk(5).indices,
    "ArgMax by pixel": lambda x: x.max(1).indices,
    "Axpy": lambda a, x, y: torch.addcmul(y, a, x),
    "BatchNorm": lambda x, mean, variance, _: F.batch_norm(x, mean, variance, training=True),
    "BatchReindex": lambda x, indices: x.index_select(0, indices),
    "Bias": lambda x, bias: x + bias[:, None, None],
    "BN": lambda x, scale, shift: F.batch_norm(x, None, None, scale.flatten(), shift.flatten(), training=True),
    "BNLL": F.softplus,
    "CenterLoss": lambda x, labels, centres: F.mse_loss(x, F.embedding(labels, centres, sparse=True)),
    "Clip": F.hardtanh,
    "Concat": lambda *xs: torch.cat(xs, 1),
    "ContrastiveLoss": _contrastive,
    "Convolution": F.conv2d,
    "Convolution in 3-D": F.conv3d,
    "ConvolutionDepthwise": functools.partial(F.conv2d, padding=1, groups=64),
    "Crop": lambda x, like: x[:, :, 2 : 2 + like.shape[2], 2 : 2 + like.shape[3]].clone(),
    "CropCenter": lambda x: x[:, :, 2:-2, 2:-2].clone(),
    "Deconvolution": functools.partial(F.conv_transpose2d, stride=2),
    "Deconvolution bilinear": functools.partial(F.conv_transpose2d, stride=2, padding=1, groups=32),
    "Deconvolution by 32": functools.partial(F.conv_transpose2d, stride=32),
    "Deconvolution to 3": functools.partial(F.conv_transpose2d, stride=2),
    "DepthwiseConvolution": functools.partial(F.conv2d, stride=2, padding=1, groups=64),
    "Dropout": F.dropout,
    "Eltwise": torch.add,
    "Eltwise MAX": torch.maximum,
    "Eltwise of three": lambda a, b, c: (a + b).add_(c),
    "Eltwise PROD": torch.mul,
    "Eltwise weighted": functools.partial(torch.add, alpha=0.2),
    "ELU": F.elu,
    "Embed": lambda indices, table, bias: F.embedding(indices, table, sparse=True).add_(bias),
    "EuclideanLoss": F.mse_loss,
    "Exp": torch.exp,
    "Filter": lambda x, chosen: x.index_select(0, chosen.nonzero().flatten()),
    "HingeLoss": F.multi_margin_loss,
    "Im2col": functools.partial(F.unfold, kernel_size=3),
    "InfogainLoss": lambda x, labels, gains: F.cross_entropy(x, gains[labels]),
    "InnerProduct": F.linear,
    "Interp": lambda x: F.interpolate(x, 2 * x.shape[2] - 1, mode="bilinear", align_corners=True),
    "Log": torch.log,
    "LRN": functools.partial(F.local_response_norm, size=5, alpha=1),
    "LRN within": lambda x: x * (1 + F.avg_pool2d(x * x, 5, 1, 2)) ** -0.75,
    "LSTM": lambda x, *_: _recurrent("LSTM", x.shape[2], x.device)(x)[0],
    "MultinomialLogisticLoss": lambda x, labels: -x.gather(1, labels[:, None]).log().mean(),
    "MVN": F.instance_norm,
    "Normalize": lambda x, scale: F.normalize(x) * scale[:, None, None],
    "Permute": lambda x: x.permute(0, 2, 3, 1).contiguous(),
    "Pooling": functools.partial(F.max_pool2d, kernel_size=3, stride=2, ceil_mode=True),
    "Pooling global": functools.partial(F.adaptive_avg_pool2d, output_size=1),
    "Pooling with positions": functools.partial(F.max_pool2d, kernel_size=2, return_indices=True),
    "Power": lambda x: (0.5 * x).square(),
    "PReLU": F.prelu,
    "Reduction": lambda x: torch.linalg.vector_norm(x, dim=(1, 2, 3)).square(),
    "ReLU": F.relu,
    "ReLU6": F.relu6,
    "Reorg": functools.partial(F.pixel_unshuffle, downscale_factor=2),
    "Reverse": lambda x: x.flip(0),
    "RNN": lambda x, *rest: F.linear(_recurrent("RNN", x.shape[2], x.device)(x)[0], *rest[-2:]).tanh(),
    "Scale": lambda x, scale, shift: torch.addcmul(shift[:, None, None], x, scale[:, None, None]),
    "Scale by a bottom": lambda x, scale: x * scale[:, :, None, None],
    "ShuffleChannel": functools.partial(F.channel_shuffle, groups=2),
    "Sigmoid": torch.sigmoid,
    "SigmoidCrossEntropyLoss": F.binary_cross_entropy_with_logits,
    "Slice": lambda x: [part.clone() for part in x.chunk(2, 1)],
    "SmoothL1Loss": F.smooth_l1_loss,
    "Softmax": functools.partial(F.softmax, dim=1),
    "SoftmaxWithLoss": F.cross_entropy,
    "SoftmaxWithLoss by pixel": F.cross_entropy,
    "SPP": _pyramid,
    "Swish": F.silu,
    "TanH": torch.tanh,
    "Threshold": lambda x: (x > 0).float(),
    "Tile": lambda x: torch.cat([x, x], 1),
    "Transpose": lambda x: x.permute(3, 0, 1, 2).contiguous(),
    "Upsample": functools.partial(F.interpolate, scale_factor=2),
    "Upsample to positions": functools.partial(F.max_unpool2d, kernel_size=2),
}
# The bottom that PyTorch wants as integers.
_INDICES = dict.fromkeys(
    ["Accuracy", "BatchReindex", "CenterLoss", "HingeLoss", "InfogainLoss", "MultinomialLogisticLoss"], 1
) | {"Embed": 0, "SoftmaxWithLoss": 1, "SoftmaxWithLoss by pixel": 1, "Upsample to positions": 1}


def samplers(name: str, arrays: Sequence[Array], needs_diff: Sequence[bool], gpu: int | None) -> dict[str, Sampler]:
    """PyTorch in each layout that applies, in true float32."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if name not in FUNCTIONS:
        return {}
    tensors = [torch.tensor(array, device="cpu" if gpu is None else f"cuda:{gpu}") for array in arrays]
    if name in _INDICES:
        tensors[_INDICES[name]] = tensors[_INDICES[name]].long()
    layouts = {"PyTorch": tensors}
    if tensors[0].ndim == 4:
        last = [each.to(memory_format=torch.channels_last) if each.ndim == 4 else each for each in tensors]
        layouts["PyTorch, channels last"] = last
    return {layout: _sampler(name, inputs, needs_diff) for layout, inputs in layouts.items()}


def _sampler(name: str, tensors: Sequence[Tensor], needs_diff: Sequence[bool]) -> Sampler:
    function, device = FUNCTIONS[name], tensors[0].device
    inputs = [tensor.detach().requires_grad_(wanted) for tensor, wanted in zip(tensors, needs_diff, strict=True)]
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    if name in ("LSTM", "RNN"):
        wanted += _recurrent(name, inputs[0].shape[2], device).parameters()
    results = function(*inputs)
    outputs = [each for each in ([results] if isinstance(results, Tensor) else results) if each.requires_grad]
    seeds, totals = [torch.randn_like(each) for each in outputs], [torch.zeros_like(each) for each in wanted]

    def backward() -> None:
        gradients = torch.autograd.grad(outputs, wanted, seeds, retain_graph=True, allow_unused=True)
        for total, gradient in zip(totals, gradients, strict=True):
            if gradient is not None and gradient.is_sparse:  # It is only a list of what is still to be added.
                total += gradient

    parts = [lambda: function(*inputs), backward][: 1 + bool(outputs)]
    if device.type == "cpu":
        return timed(*parts)
    sample = timed(*(functools.partial(_queued, part, device) for part in parts))
    return lambda: [ms / _GPU_QUEUE for ms in sample()]


def _queued(part: Callable[[], object], device: torch.device) -> None:
    for _ in range(_GPU_QUEUE):
        part()
    torch.cuda.synchronize(device)
