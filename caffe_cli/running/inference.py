"""The steps of `run`, from its options to its JSON report."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document
from caffe_cli.running.drawing import draw_all, drawing_paths
from caffe_cli.running.feeds import ArrayFeed, Feed, ImageFeed
from caffe_cli.running.inputs import Files, assign_files, split_name
from caffe_cli.running.options import RunOptions
from caffe_cli.running.outputs import require_storable, spools, write_arrays
from caffe_cli.running.passes import Passes
from caffe_cli.running.predictions import Classes, Detections, Row, class_count, renumbered
from caffe_cli.running.preprocessing import Preprocessing, Scaling
from caffe_cli.running.trained_net import Subnet, trained_net
from caffe_cli.workers import with_progress
from caffe_core import Shape
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import TransformationParameter

_USUAL_TOP = 5
_DETECTIONS_AXIS = 2


def infer(request: Request, options: RunOptions) -> Document:
    subnet = Subnet(request, options.blobs, {name for name, _ in map(split_name, options.inputs) if name})
    arguments = [each for each in options.inputs if split_name(each)[0] not in subnet.unread]
    files = assign_files(arguments, list(subnet.shapes))
    feeds, images = _feeds(options, subnet, files), next(iter(files.values())).images
    drawings = drawing_paths(images, Path(options.draw)) if options.draw else []
    means = [subnet.transforms[name].mean_file for name in files]
    paths = [path for each in files.values() for path in each.paths]
    read = [request.model, options.weights, options.labels, options.mean, *means, *paths]
    _protect(read, [options.output, options.json_path, *drawings])
    if options.output:
        require_storable(subnet.wanted, options.output)

    shapes = {name: subnet.shapes[name] or _own_shape(feed) for name, feed in feeds.items()}
    net = trained_net(subnet.model(shapes), request, options.weights)
    passes = Passes(net, feeds, subnet.wanted, request.batch_size)
    predictions, rows = _predictions(options, passes), list[Row]()
    axes = {name: _DETECTIONS_AXIS if name in passes.detectors else 0 for name in subnet.wanted}
    with spools(axes, options.output) as blobs:
        for batch in with_progress(passes, "Batch", len(passes)):
            with located(options.output or ""):
                for name, array in batch.blobs.items():
                    blobs[name].add(renumbered(array, batch) if name in passes.detectors else array)
            rows += predictions.rows(batch) if predictions else ()
        images, drawings = ([paths[at] for at in passes.positions] if paths else [] for paths in (images, drawings))
        if options.output:
            with located(options.output):
                write_arrays(options.output, blobs, list(map(str, images)))
    if drawings:
        draw_all(images, drawings, rows)
    return {
        "schema": SCHEMA,
        "model": request.model,
        "items": len(passes.positions),
        "unreadable": passes.unreadable,
        "blobs": {name: spool.shape for name, spool in blobs.items()},
        "output": options.output,
        "drawings": list(map(str, drawings)),
        "threshold": options.threshold,
    } | ({predictions.key: rows} if predictions else {})


def _feeds(options: RunOptions, subnet: Subnet, files: Mapping[str, Files]) -> dict[str, Feed]:
    """The mean and the scale are for images, or without any for the first input's arrays."""
    has_images = any(each.images for each in files.values())
    only_for_images = options.resize or options.crop or options.channel_order
    require(has_images or not only_for_images, "--resize, --crop and --channel-order are for images, not for arrays")
    feeds: dict[str, Feed] = {}
    for name, each in files.items():
        shape = subnet.shapes[name]
        if each.images:
            scaling = Scaling(options, subnet.transforms[name])
            feeds[name] = ImageFeed(each.images, Preprocessing(options, scaling, name, shape))
        else:
            scaled = (options.mean or options.scale) and not has_images and not feeds
            feeds[name] = ArrayFeed(each.arrays, shape, Scaling(options, TransformationParameter()) if scaled else None)
    return feeds


def _own_shape(feed: Feed) -> Shape:
    """For an input whose shape the net does not give. Images need one, so these are arrays."""
    assert isinstance(feed, ArrayFeed)
    return (1, *feed.item)


def _predictions(options: RunOptions, passes: Passes) -> Classes | Detections | None:
    """Classes are listed if they are asked for, or if the scores would go nowhere else."""
    if blob := next((name for name in passes.wanted if name in passes.detectors), None):
        require(not options.top, "--top is for classes; choose detections with --threshold")
        return Detections(blob, passes.detectors[blob], passes.first, options.labels, options.threshold)
    require(not options.draw, "--draw needs a net that ends in detections, as from DetectionOutput")
    blob = passes.wanted[-1]
    shape, feed = passes.net.blobs[blob].shape, passes.first
    resized = feed.item != next(iter(passes.declared.values()))[1:] if isinstance(feed, ArrayFeed) else options.resize
    if options.labels or options.top or (class_count(shape) and not options.output and (options.crop or not resized)):
        return Classes(blob, shape, feed, options.labels, options.top or _USUAL_TOP)
    return None


def _protect(read: Iterable[str | Path | None], written: Iterable[str | Path | None]) -> None:
    """Refuse to replace a file that the run reads, under whatever name."""
    replaced = {_identity(path): path for path in written if path and os.path.exists(path)}  # noqa: PTH110
    for path in read if replaced else ():
        if path and os.path.exists(path):  # noqa: PTH110 - Unlike Path's, it takes any text.
            require(_identity(path) not in replaced, f"{path}: this is an input, and a result would replace it")


def _identity(path: str | Path) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_dev, status.st_ino
