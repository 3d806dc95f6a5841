"""One batch from the files of --input, for the commands that run a net on the same values again and again."""

from collections.abc import Mapping, Sequence

import numpy as np

from caffe import Net
from caffe_cli.inputs.feeds import Feed, ImageFeed, make_feeds
from caffe_cli.inputs.files import assign_files
from caffe_cli.inputs.options import InputOptions
from caffe_cli.nets.stand_ins import StandIn
from caffe_core import Array, Shape
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import TransformationParameter


def fill_inputs(net: Net, options: InputOptions, stand_ins: Sequence[StandIn] = ()) -> list[str]:
    """Give the net the files' first items, at its own batch size, and return the names of the inputs that got some.

    The others keep their values. Images are scaled as by the data layers that `stand_ins` replaced.
    """
    options.require_files()
    if not options.files:
        return []
    shapes = {name: net.blobs[name].shape for name in net.inputs}
    require(shapes, f"{net.source}: --input needs an Input layer; with --shape NAME=..., one replaces a data layer")
    transforms = {top: each.layer.spec.transform_param for each in stand_ins for top in each.layer.spec.top}
    arrays = read_batch(options, shapes, transforms)
    for name, array in arrays.items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    with located("--input"):
        net.reshape()
    return list(arrays)


def read_batch(
    options: InputOptions,
    shapes: Mapping[str, Shape | None],
    transforms: Mapping[str, TransformationParameter],
    all_items: bool = False,
) -> dict[str, Array]:
    """The first input's batch size decides how many items are read, unless `all_items`. Too few are repeated.

    An input whose length is unrelated to the first's, such as an image's regions, is read whole.
    """
    feeds = make_feeds(options, assign_files(options.files, list(shapes)), shapes, transforms)
    leader, first = next(iter(feeds.items()))
    declared = {name: shape[0] if shape else feeds[name].count for name, shape in shapes.items() if name in feeds}
    size = first.count if all_items else declared[leader]
    return {
        name: _first_items(feed, size if feed.count in (1, first.count) else feed.count) for name, feed in feeds.items()
    }


def _first_items(feed: Feed, count: int) -> Array:
    sizes_vary = isinstance(feed, ImageFeed) and feed.preprocessing.sizes_vary  # Such images cannot share a batch.
    items = next(feed.batches(1 if sizes_vary else min(count, feed.count)))
    if isinstance(feed, ImageFeed) and feed.unreadable:
        raise next(iter(feed.unreadable.values()))
    return np.resize(items, (count, *items.shape[1:]))
