"""Which of the net's own blobs a run of layers touches, for keeping those and the plan in step."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from caffe.graph import Node, Value
from caffe.graph.aliases import is_alias
from caffe.plan.lower import exports_of, imports_of
from caffe_core import Blob, SyncedMemory
from caffe_core.blob import Part


class BlobAccess(NamedTuple):
    """The part "data" stands for a forward pass, and "diff" for a backward pass."""

    reads: dict[Part, list[Blob]]
    writes: dict[Part, list[Blob]]
    hidden: dict[Part, dict[SyncedMemory, Value]]  # results that stay inside the plan until somebody reads their blobs
    updates: dict[Part, list[Blob]]  # the layers' own blobs that the pass changes
    touched: list[Blob]  # If one of these moves or changes its shape, backward cannot be replayed.


def blob_access(nodes: Sequence[Node], blobs: Mapping[str, Blob]) -> BlobAccess:
    def blobs_of(values: Iterable[Value]) -> list[Blob]:
        return [blobs[value.name] for value in values]

    imports, exports, layers = imports_of(nodes), exports_of(nodes), [node.layer for node in nodes]
    made = [value for node in nodes for value in node.tops]
    given_diffs = _with_diff_aliases(exports, blobs)
    inner_diffs = [value for value in made if value.needs_diff and value not in given_diffs]
    # Of the in-place versions of a blob, it shows the last one's data and the first one's diff, as in Caffe.
    data = {blobs[value.name].memory["data"]: value for value in made if not is_alias(value, "data", blobs)}
    diffs = {blobs[value.name].memory["diff"]: value for value in reversed(inner_diffs)}
    results = [blob for blob in blobs_of(exports) if blob.memory["data"] in data]
    gradients = blobs_of(value for value in imports if value.needs_diff)
    for blob in results:
        data.pop(blob.memory["data"], None)
    for blob in gradients:
        diffs.pop(blob.memory["diff"], None)
    seeds = blobs_of(value for value in exports if value.producer and value.producer.backward)
    return BlobAccess(
        reads={"data": blobs_of(imports), "diff": seeds},
        writes={"data": results, "diff": gradients},
        hidden={"data": data, "diff": diffs},
        updates={
            "data": [blob for layer in layers for blob in layer.written_blobs()],
            "diff": [blob for layer in layers for index, blob in enumerate(layer.blobs) if layer.learns(index)],
        },
        touched=blobs_of([*imports, *exports, *inner_diffs]) + [blob for layer in layers for blob in layer.blobs],
    )


def _with_diff_aliases(values: Sequence[Value], blobs: Mapping[str, Blob]) -> set[Value]:
    """The values, and the bottoms before them that share their diffs."""
    found = set(values)
    for value in values:
        while value.producer and is_alias(value, "diff", blobs):
            found.add(value := value.producer.bottoms[0])
    return found
