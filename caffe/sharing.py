"""Two nets on the same weights."""

from typing import TYPE_CHECKING

from caffe.weights import parameter_owners
from caffe_core import Blob
from caffe_layers.layer import shapes_text
from caffe_prototxt.errors import located, require

if TYPE_CHECKING:
    from caffe.net import Net


def share_weights(net: "Net", source: "Net") -> None:
    """Give each layer of `net` the very data of the layer of that name in `source`. The diffs stay apart.

    From then on each net sees the other's edits, updates and statistics. A mismatch changes nothing.
    """
    with located(source.source):
        owners = {layer.name: layer for layer in parameter_owners([node.layer for node in source.graph.nodes])}
    sources: dict[Blob, Blob] = {}
    for layer in (node.layer for node in net.graph.nodes):
        if owner := owners.get(layer.name):
            with located(f"{net.source}: {layer}"):
                own, given = ([blob.shape for blob in each.blobs] for each in (layer, owner))
                require(
                    own == given,
                    f"its parameters are {shapes_text(own) or 'none'}, but {shapes_text(given)} in {source.source}",
                )
                require(layer.dtype == owner.dtype, f"it holds {layer.dtype}, but {owner.dtype} in {source.source}")
            sources.update(zip(layer.blobs, owner.blobs, strict=True))
    net.passes.tracker.weights.share(sources, source.passes.tracker.weights)
