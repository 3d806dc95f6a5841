import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from caffe_core import Array, Shape, caffe_set, get_threads
from caffe_core.blob import checked_shape
from caffe_core.threads import ThreadPool
from caffe_layers import Case, register
from caffe_layers.data import samples
from caffe_layers.data.images.decoding import decode_image, resize_image
from caffe_layers.data.images.transformer import Transformer
from caffe_layers.data.readers.lists import listed_path
from caffe_layers.data.readers.window_file import Box, read_boxes
from caffe_layers.data.source import Batch, Source
from caffe_layers.detection.regions import rounded
from caffe_prototxt.errors import located, require, shape_text
from caffe_prototxt.schema import WindowDataParameter

_CASE = """window_data_param { source: 'FOLDER/windows.txt' root_folder: 'FOLDER/' batch_size: 8 context_pad: 1 }
    transform_param { crop_size: 6 mirror: true mean_value: 100 }"""


class Span(NamedTuple):
    """Along one axis: which pixels of the image go to which of the crop."""

    source: slice
    target: slice


@register
class WindowData(Source):
    """Random boxes of images, warped to `crop_size`: background first, then a `fg_fraction` of foreground."""

    tops = (2, 2)
    cases = (Case(_CASE, [], files=samples.write_windows),)

    @property
    def source_param(self) -> WindowDataParameter:
        return self.spec.window_data_param

    def open(self) -> list[Shape]:
        param, self.size = self.source_param, self.spec.transform_param.crop_size
        require(self.size > 2 * param.context_pad, "transform_param needs a crop_size above twice the context_pad")
        shape = checked_shape((self.batch_size, 3, self.size, self.size))
        boxes = list(read_boxes(self.source))
        self.foreground = [box for box in boxes if np.float32(box.overlap) >= param.fg_threshold]
        lowest = min(param.fg_threshold, param.bg_threshold)
        self.background = [box._replace(label=0) for box in boxes if np.float32(box.overlap) < lowest]
        require(self.foreground and self.background, f"{self.source}: it needs both foreground and background boxes")
        require(min(box.label for box in self.foreground) > 0, f"{self.source}: a foreground box has a label below 1")
        mean = Transformer(self.spec.transform_param, self.training).mean
        fits = len(mean) in (1, 3) and (min(mean.shape[1:]) >= self.size or not self.spec.transform_param.mean_file)
        require(fits, f"a mean of {shape_text(mean.shape)} does not suit colour crops of {self.size}")
        margin = max(mean.shape[2] - self.size, 0) // 2
        centre = slice(margin, margin + self.size)
        self.mean = np.broadcast_to(mean[:, centre, centre], (3, self.size, self.size))
        self.decoders = ThreadPool(get_threads(), "decode")
        self.content = functools.cache(Path.read_bytes) if param.cache_images else Path.read_bytes
        return [shape, (self.batch_size,)]

    def read(self, batch: Batch, start: int) -> None:
        rng = np.random.default_rng([self.seed, start])
        foreground = int(np.float32(self.batch_size) * np.float32(self.source_param.fg_fraction))
        pools = [self.background] * (self.batch_size - foreground) + [self.foreground] * foreground
        boxes = [pool[rng.integers(len(pool))] for pool in pools]
        mirrors = rng.integers(1 + self.spec.transform_param.mirror, size=len(boxes))
        list(self.decoders.map(self.warp, boxes, mirrors, batch.array(0, self.shapes[0])))
        batch.array(1, self.shapes[1])[...] = [box.label for box in boxes]

    def warp(self, box: Box, mirror: bool, crop: Array) -> None:
        path = Path(listed_path(box.image, self.source_param.root_folder))
        with located(f"{self.source}: {path}"):
            image = decode_image(self.content(path), color=True, name=str(path))
            sides = (box.bottom - box.top + 1, box.right - box.left + 1)
            require(min(sides) > 0, f"the box {box[3:]} is empty")
            rows = self.span(box.top, sides[0], max(sides), image.shape[1], mirror=False)
            columns = self.span(box.left, sides[1], max(sides), image.shape[2], mirror)
        region = np.s_[:, rows.target, columns.target]
        pixels = resize_image(image[:, rows.source, columns.source], *crop[region].shape[1:])
        caffe_set(0, crop)
        crop[region] = (pixels[..., :: -1 if mirror else 1] - self.mean[region]) * np.float32(self.source_param.scale)

    def span(self, first: int, side: int, longer_side: int, extent: int, mirror: bool) -> Span:
        """One axis of a box, enlarged by `context_pad`. Any part outside the image stays zero in the crop."""
        param, size, last = self.source_param, np.float32(self.size), first + side - 1
        if param.context_pad or param.crop_mode == "square":
            centre = np.float32(first + side / 2)
            context_scale = size / (size - 2 * param.context_pad)
            half_side = (longer_side if param.crop_mode == "square" else side) / 2 * context_scale
            first, last = int(rounded(centre - half_side)), int(rounded(centre + half_side))
        start, end, zoom = max(first, 0), min(last + 1, extent), size / (last - first + 1)
        offset = int(rounded((last + 1 - end if mirror else start - first) * zoom))
        length = min(int(rounded((end - start) * zoom)), self.size - offset)
        require(length > 0, "a box lies outside the image")
        return Span(slice(start, end), slice(offset, offset + length))

    def likely_shapes(self) -> list[Shape | None]:
        batch, size = self.source_param.batch_size, self.spec.transform_param.crop_size
        return [(batch, 3, size, size) if size else None, (batch,)]
