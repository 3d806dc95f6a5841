"""Checking how layers are wired, and giving each blob with several consumers a Split layer."""

from collections import defaultdict
from collections.abc import Sequence

from caffe_prototxt.errors import CaffeError, suggestion
from caffe_prototxt.schema import LayerParameter

Place = tuple[int, int]  # a layer's index, and that of one of its bottoms or tops


def insert_splits(layers: Sequence[LayerParameter]) -> list[LayerParameter]:
    """Renames the bottoms of `layers`, whose tops must all have their loss weights, and adds the splits."""
    readers, result = _find_readers(layers), []
    for index, layer in enumerate(layers):
        result.append(layer)
        for top, name in enumerate(layer.top):
            weight = layer.loss_weight[top]
            count = len(readers[index, top]) + bool(weight)  # A loss counts as the first consumer.
            if count > 1:
                stem = f"{name}_{layer.name}_{top}_split"
                branches = [f"{stem}_{branch}" for branch in range(count)]
                weights = [weight] + [0] * (count - 1)
                result.append(LayerParameter(name=stem, type="Split", bottom=[name], top=branches, loss_weight=weights))
                layer.loss_weight[top] = 0
                for (reader, bottom), branch in zip(readers[index, top], branches[bool(weight) :], strict=True):
                    layers[reader].bottom[bottom] = branch
    return result


def _find_readers(layers: Sequence[LayerParameter]) -> dict[Place, list[Place]]:
    writers: dict[str, Place] = {}
    readers: dict[Place, list[Place]] = defaultdict(list)
    for index, layer in enumerate(layers):
        who = f"layer '{layer.name}' ({layer.type})"
        for bottom, name in enumerate(layer.bottom):
            if name not in writers:
                later = [other for other in layers[index + 1 :] if name in other.top and name not in other.bottom]
                hint = f"; layer '{later[0].name}' makes it, but comes later" if later else suggestion(name, writers)
                raise CaffeError(f"{who}: unknown bottom '{name}'{hint}")
            readers[writers[name]].append((index, bottom))
        for top, name in enumerate(layer.top):
            if name in writers and (list(layer.bottom[top : top + 1]) != [name] or writers[name][0] == index):
                raise CaffeError(f"{who}: its top '{name}' is already made by layer '{layers[writers[name][0]].name}'")
            writers[name] = index, top
    return readers
