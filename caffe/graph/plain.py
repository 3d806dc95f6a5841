"""Calls a plain layer, unless a Filter layer has left it an empty batch, so that no layer need handle that case."""

from collections.abc import Sequence

from caffe_core import Blob, caffe_set
from caffe_layers import Layer


def run_forward(layer: Layer, bottom: Sequence[Blob], top: Sequence[Blob], again: bool = False) -> None:
    """With `again`, it repeats the last pass without its side effects."""
    if _has_work(bottom, top):
        (layer.recompute if again else layer.forward)(bottom, top)
    else:
        for blob in top:
            caffe_set(0, layer.mutable_data(blob))


def run_backward(layer: Layer, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
    if _has_work(bottom, top):
        layer.backward(top, propagate_down, bottom)
    else:
        for blob, propagate in zip(bottom, propagate_down, strict=True):
            if propagate:
                caffe_set(0, layer.mutable_diff(blob))


def _has_work(bottom: Sequence[Blob], top: Sequence[Blob]) -> bool:
    """False if all bottoms or all tops are empty, or if any bottom of a loss is empty."""
    empty_loss = any(not blob.count for blob in bottom) and bool(top) and top[0].shape == ()
    return not empty_loss and all(any(blob.count for blob in side) for side in (bottom, top) if side)
