"""The steps of `run`, from its options to its JSON report."""

import os
from collections.abc import Iterable
from pathlib import Path

from caffe_cli.inputs.feeds import ArrayFeed, Feed, make_feeds
from caffe_cli.inputs.files import assign_files, split_name
from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document
from caffe_cli.running.drawing import draw_all, drawing_paths
from caffe_cli.running.options import RunOptions
from caffe_cli.running.outputs import require_storable, spools, write_arrays
from caffe_cli.running.passes import Passes
from caffe_cli.running.predictions import Classes, Detections, Row, class_count, renumbered
from caffe_cli.running.trained_net import Subnet, trained_net
from caffe_cli.workers import with_progress
from caffe_core import Shape
from caffe_prototxt.errors import located, require

_USUAL_TOP = 5
_DETECTIONS_AXIS = 2


def infer(request: Request, options: RunOptions) -> Document:
    subnet = Subnet(request, options.blobs, {name for name, _ in map(split_name, options.inputs.files) if name})
    arguments = [each for each in options.inputs.files if split_name(each)[0] not in subnet.unread]
    files = assign_files(arguments, list(subnet.shapes))
    for name in subnet.shapes:
        require(name in files, f"nothing was given for the input '{name}'; add --input {name}=FILE")
    feeds = make_feeds(options.inputs, files, subnet.shapes, subnet.transforms)
    images = next(iter(files.values())).images
    drawings = drawing_paths(images, Path(options.draw)) if options.draw else []
    means = [subnet.transforms[name].mean_file for name in files]
    paths = [path for each in files.values() for path in each.paths]
    read = [request.model, options.weights, options.labels, options.inputs.mean, *means, *paths]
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
    item, inputs = next(iter(passes.declared.values()))[1:], options.inputs
    resized = feed.item != item if isinstance(feed, ArrayFeed) else inputs.resize
    if options.labels or options.top or (class_count(shape) and not options.output and (inputs.crop or not resized)):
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
