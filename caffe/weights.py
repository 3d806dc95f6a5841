"""Giving a net's parameters their values: from a file, the definition, their fillers or another net."""

import itertools
import logging
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from caffe_core import Blob, fill
from caffe_layers import Layer
from caffe_layers.layer import shapes_text
from caffe_prototxt.arrays import StoredBlob, decode_blob
from caffe_prototxt.errors import StrPath, located, require, some_names
from caffe_prototxt.strings import as_bytes
from caffe_prototxt.weights import Diffs, Layers, lists_layer, read_weights


def initialize(layers: Sequence[Layer], path: StrPath | None) -> None:
    """Fillers run only for what neither the file nor the definition provides."""
    done = {blob.memory["data"] for blob in (load_weights(layers, path) if path else ())}
    for layer in layers:
        with located(str(layer)):
            given = _paired(layer, list(map(decode_blob, layer.spec.blobs)), shared=set()) if layer.spec.blobs else {}
            for index, blob in enumerate(layer.blobs):
                if blob.memory["data"] in done:
                    continue
                done.add(blob.memory["data"])
                if given:
                    blob.load(given[blob])
                elif (filler := layer.fillers[index]) is not None:
                    fill(blob, filler)


def load_weights(layers: Sequence[Layer], path: StrPath) -> set[Blob]:
    """Load by layer name, all or nothing. Returns the blobs that were loaded."""
    stored = read_weights(path)
    loads: dict[Blob, StoredBlob] = {}
    with located(path):
        owners = parameter_owners(layers)
        for layer in owners:  # Version 0.2.0 stored U+FFFD for the bytes of a name that are not UTF-8.
            if layer.name not in stored and (lossy := as_bytes(layer.name).decode(errors="replace")) in stored:
                stored[layer.name] = stored[lossy]
        matched = [layer for layer in owners if layer.name in stored]
        fixed = fixed_layers([layer for layer in owners if layer.name not in stored], [path])
        names = some_names(list(stored), most=5) or "none"
        require(matched or fixed == owners, f"it has weights for no layer of this net; it names {names}")
        for layer in matched:
            with located(str(layer)):
                loads |= _paired(layer, stored[layer.name], shared=loads.keys())
    lacking = [layer for layer in owners if not all(blob in loads for blob in layer.blobs)]
    if missing := [layer.name for layer in lacking if layer not in fixed]:
        logging.getLogger("caffe").warning("%s has no weights for %s", path, some_names(missing, most=len(missing)))
    warn_fixed_layers([layer for layer in lacking if layer in fixed], f"{path} has no weights")
    for blob, values in loads.items():
        blob.load(values)
    return set(loads)


def shared_params(layers: Sequence[Layer], net: str, others: Sequence[Layer], other_net: str) -> dict[Blob, Blob]:
    """Pair the layers' parameters with those of the `others` of the same names. The nets' names are for errors."""
    with located(other_net):
        owners = {layer.name: layer for layer in parameter_owners(others)}
    sources: dict[Blob, Blob] = {}
    for layer in layers:
        if owner := owners.get(layer.name):
            with located(f"{net}: {layer}"):
                own, given = (shapes_text([blob.shape for blob in each.blobs]) or "none" for each in (layer, owner))
                require(own == given, f"its parameters are {own}, but {given} in {other_net}")
                require(layer.dtype == owner.dtype, f"it holds {layer.dtype}, but {owner.dtype} in {other_net}")
            sources.update(zip(layer.blobs, owner.blobs, strict=True))
    return sources


def layers_without_weights(layers: Sequence[Layer], loaded: Iterable[Blob], fixed: Container[Layer] = ()) -> list[str]:
    """The layers with a parameter that is neither among the `loaded`, nor shared with one, nor in the definition.

    Parameters that get their values from the fillers of a `fixed` layer count as in the definition.
    """
    first_owners = {blob.memory["data"]: layer for layer in reversed(layers) for blob in layer.blobs}
    given = (blob for layer in layers if layer.spec.blobs for blob in layer.blobs)
    filled = {blob.memory["data"] for blob in (*loaded, *given)}
    filled |= {memory for memory, layer in first_owners.items() if layer in fixed}
    return [layer.name for layer in layers if any(blob.memory["data"] not in filled for blob in layer.blobs)]


def fixed_layers(layers: Iterable[Layer], paths: Sequence[StrPath]) -> list[Layer]:
    """The layers whose values training never changed, so that their fillers can stand in for stored weights."""
    return [layer for layer in layers if _has_fixed_filters(layer) or _is_listed_normalize(layer, paths)]


def warn_fixed_layers(layers: Sequence[Layer], lack: str) -> None:
    """Warn that these `fixed_layers` keep their fillers' values. `lack` starts the sentence."""
    if names := some_names([layer.name for layer in layers], most=len(layers)):
        logging.getLogger("caffe").warning("%s for %s; the fixed values of the net's fillers are used", lack, names)


def stored_layers(layers: Sequence[Layer]) -> Layers:
    parameter_owners(layers)
    return ((layer.spec, layer.to_stored()) for layer in layers)


def stored_diffs(layers: Sequence[Layer]) -> Diffs:
    return {layer.name: [blob.cpu_diff() for blob in layer.blobs] for layer in parameter_owners(layers)}


def parameter_owners(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with parameters. Weight files identify them by name alone, so the names must be unique."""
    owners = [layer for layer in layers if layer.blobs]
    repeated = [name for name, count in Counter(layer.name for layer in owners).items() if count > 1]
    names = some_names(repeated, most=5)
    require(not repeated, f"weights go by layer name, and the net has several layers named {names}")
    return owners


def _has_fixed_filters(layer: Layer) -> bool:
    """Segmentation nets are published without the filters of their frozen upsampling."""
    if layer.type not in ("Convolution", "Deconvolution") or layer.spec.blobs:
        return False
    param, rates = layer.spec.convolution_param, [spec.lr_mult for spec in layer.spec.param]
    weight = param.weight_filler
    return (
        rates[: len(layer.blobs)] == [0] * len(layer.blobs)
        and (weight.type == "bilinear" or (weight.type == "constant" and weight.value != 0))
        and (not param.bias_term or param.bias_filler.type == "constant")
    )


def _is_listed_normalize(layer: Layer, paths: Sequence[StrPath]) -> bool:
    """The Normalize of the face-recognition forks has no scale, so their files list it without blobs."""
    is_constant = layer.type == "Normalize" and layer.spec.norm_param.scale_filler.type == "constant"
    return is_constant and not layer.spec.blobs and any(lists_layer(path, layer.name) for path in paths)


def _paired(layer: Layer, stored: Sequence[StoredBlob | None], shared: Container[Blob]) -> dict[Blob, StoredBlob]:
    """Pair each parameter with its stored values. A file may omit the `shared` ones, stored with an earlier layer."""
    stored = layer.from_stored(stored)
    complaint = f"it has {len(layer.blobs)} parameters, but {sum(map(bool, stored))} are stored"
    for blob, values in itertools.zip_longest(layer.blobs, stored):
        require(blob and (values or blob in shared), complaint)
        if values:
            blob.require_fit(values)
    return {blob: values for blob, values in zip(layer.blobs, stored, strict=False) if values}
