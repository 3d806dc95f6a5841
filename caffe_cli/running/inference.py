"""A whole run, from the job to its report."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document
from caffe_cli.running.drawing import draw_all, drawing_paths
from caffe_cli.running.feeds import ArrayFeed, Feed, ImageFeed
from caffe_cli.running.findings import Classes, Detections, Row, class_count, numbered
from caffe_cli.running.inputs import Files, assign_files, split_name
from caffe_cli.running.job import Job
from caffe_cli.running.outputs import require_room_for, spools, write_arrays
from caffe_cli.running.passes import Passes
from caffe_cli.running.preparation import Preparation, Scaling
from caffe_cli.running.trained_net import Excerpt, trained_net
from caffe_cli.workers import with_progress
from caffe_core import Shape
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import TransformationParameter

_USUAL_TOP = 5
_DETECTIONS_AXIS = 2


def infer(request: Request, job: Job) -> Document:
    excerpt = Excerpt(request, job.blobs, {name for name, _ in map(split_name, job.inputs) if name})
    arguments = [each for each in job.inputs if split_name(each)[0] not in excerpt.unread]
    files = assign_files(arguments, list(excerpt.shapes))
    feeds, images = _feeds(job, excerpt, files), next(iter(files.values())).images
    drawings = drawing_paths(images, Path(job.draw)) if job.draw else []
    means = [excerpt.transforms[name].mean_file for name in files]
    read = [
        request.model,
        job.weights,
        job.labels,
        job.mean,
        *means,
        *(p for each in files.values() for p in each.paths),
    ]
    _protect(read, [job.output, job.json_path, *drawings])
    if job.output:
        require_room_for(excerpt.wanted, job.output)

    shapes = {name: excerpt.shapes[name] or _own_shape(feed) for name, feed in feeds.items()}
    net = trained_net(excerpt.model(shapes), request, job.weights)
    passes = Passes(net, feeds, excerpt.wanted, request.batch_size)
    findings, rows = _findings(job, passes), list[Row]()
    axes = {name: _DETECTIONS_AXIS if name in passes.detectors else 0 for name in excerpt.wanted}
    with spools(axes, job.output) as blobs:
        for done in with_progress(passes, "Batch", len(passes)):
            with located(job.output or ""):
                for name, array in done.blobs.items():
                    blobs[name].add(numbered(array, done) if name in passes.detectors else array)
            rows += findings.rows(done) if findings else ()
        images, drawings = ([paths[at] for at in passes.positions] if paths else [] for paths in (images, drawings))
        if job.output:
            with located(job.output):
                write_arrays(job.output, blobs, list(map(str, images)))
    if drawings:
        draw_all(images, drawings, rows)
    return {
        "schema": SCHEMA,
        "model": request.model,
        "items": len(passes.positions),
        "unreadable": passes.unreadable,
        "blobs": {name: spool.shape for name, spool in blobs.items()},
        "output": job.output,
        "drawings": list(map(str, drawings)),
        "threshold": job.threshold,
    } | ({findings.key: rows} if findings else {})


def _feeds(job: Job, excerpt: Excerpt, files: Mapping[str, Files]) -> dict[str, Feed]:
    """The mean and the scale are for images, or without any for the first input's arrays."""
    has_images = any(each.images for each in files.values())
    only_for_images = job.resize or job.crop or job.channel_order
    require(has_images or not only_for_images, "--resize, --crop and --channel-order are for images, not for arrays")
    feeds: dict[str, Feed] = {}
    for name, each in files.items():
        shape = excerpt.shapes[name]
        if each.images:
            feeds[name] = ImageFeed(each.images, Preparation(job, Scaling(job, excerpt.transforms[name]), name, shape))
        else:
            scaled = (job.mean or job.scale) and not has_images and not feeds
            feeds[name] = ArrayFeed(each.arrays, shape, Scaling(job, TransformationParameter()) if scaled else None)
    return feeds


def _own_shape(feed: Feed) -> Shape:
    """For an input whose shape the net does not give. Images need one, so these are arrays."""
    assert isinstance(feed, ArrayFeed)
    return (1, *feed.item)


def _findings(job: Job, passes: Passes) -> Classes | Detections | None:
    """Classes are listed if they are asked for, or if the scores would go nowhere else."""
    if blob := next((name for name in passes.wanted if name in passes.detectors), None):
        require(not job.top, "--top is for classes; choose detections with --threshold")
        return Detections(blob, passes.detectors[blob], passes.lead, job.labels, job.threshold)
    require(not job.draw, "--draw needs a net that ends in detections, as from DetectionOutput")
    blob = passes.wanted[-1]
    shape = passes.net.blobs[blob].shape
    lead = passes.lead
    resized = lead.item != next(iter(passes.declared.values()))[1:] if isinstance(lead, ArrayFeed) else job.resize
    if job.labels or job.top or (class_count(shape) and not job.output and (job.crop or not resized)):
        return Classes(blob, shape, lead, job.labels, job.top or _USUAL_TOP)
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
