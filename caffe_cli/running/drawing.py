"""Detections drawn on copies of their images."""

import io
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from caffe_cli.images import format_of, save_image, to_pillow
from caffe_cli.inputs.files import DRAWN
from caffe_cli.reports.output import write_file
from caffe_cli.running.predictions import CORNERS, Row
from caffe_cli.terminal import printable
from caffe_cli.workers import prefetched, thread_pool, with_progress
from caffe_layers.data.images.decoding import decode_image
from caffe_prototxt.errors import located, require

_HUE_STEP = 137.5  # degrees: the golden angle keeps neighbouring classes apart


def drawing_paths(images: Sequence[Path], destination: Path) -> list[Path]:
    """One file for one image, or else a folder that is laid out as the images are."""
    require(images, "--draw needs images as the first input")
    if format_of(destination) and not destination.is_dir():
        require(len(images) == 1, f"--draw needs a folder for {len(images)} images")
        # The shell expands `--draw *.jpg` to existing photographs, and the first must not be overwritten.
        is_free = destination.stem.endswith(DRAWN) or not destination.exists()
        require(is_free, f"{destination}: it exists, and --draw replaces only files named *{DRAWN}{destination.suffix}")
        return [destination]
    require(destination.is_dir() or not destination.exists(), f"{destination}: this is not a folder")
    whole = [Path(os.path.normpath(image.absolute())) for image in images]
    common = os.path.commonpath({path.parent for path in whole})
    names = (f"{path.stem}{DRAWN}{path.suffix}" if format_of(path) else f"{path.name}{DRAWN}.png" for path in whole)
    return [destination / path.parent.relative_to(common) / name for path, name in zip(whole, names, strict=True)]


def draw_all(images: Sequence[Path], paths: Sequence[Path], detections: Sequence[Row]) -> None:
    found = defaultdict(list)
    for row in detections:
        found[row["item"]].append(row)

    def draw(item: int) -> None:
        with located(images[item]):
            picture = to_pillow(decode_image(images[item].read_bytes(), color=True))
        for row in reversed(found.get(item, [])):  # The best lie on top.
            _draw_box(picture, row)
        with located(paths[item]):
            # Pillow does not notice if a file's last bytes fail to reach the disk.
            save_image(picture, content := io.BytesIO(), str(format_of(paths[item])))
            paths[item].parent.mkdir(parents=True, exist_ok=True)
        write_file(paths[item], content.getvalue())

    for _ in with_progress(prefetched(thread_pool(), draw, range(len(images))), "Drawing image", len(images)):
        pass


def _draw_box(picture: Image.Image, row: Row) -> None:
    corners = np.nan_to_num([row[corner] for corner in CORNERS]).reshape(2, 2)
    left, top, right, bottom = np.sort(corners, axis=0).clip(0, np.subtract(picture.size, 1)).round().ravel().tolist()
    pen, thickness = ImageDraw.Draw(picture), max(round(max(picture.size) / 400), 2)
    color = ImageColor.getrgb(f"hsv({row['class'] * _HUE_STEP % 360:.0f},90%,100%)")
    pen.rectangle((left, top, right, bottom), outline=color, width=thickness)
    caption = f"{printable(row['name'] or str(row['class']))} {row['score']:.2f}"
    font = ImageFont.load_default(6 * thickness)
    *_, width, height = pen.textbbox((0, 0), caption, font)
    x, y = max(min(left, picture.width - width - 2), 0), max(top - height - 2, 0)
    pen.rectangle((x, y, x + width + 2, y + height + 2), fill=color)
    pen.text((x + 1, y), caption, "black", font)
