"""Finds every unsupported layer type, field and Python module in a net, before any layer is set up."""

import functools
import importlib.util
import sys
from collections.abc import Iterator, Sequence

from caffe_layers import LAYER_TYPES
from caffe_prototxt.errors import quoted
from caffe_prototxt.schema import LayerParameter, NetParameter
from caffe_prototxt.syntax.fork_fields import unimplemented_fields
from caffe_prototxt.syntax.forks import fork_of
from caffe_prototxt.syntax.hints import unknown_type
from caffe_prototxt.syntax.unsupported import Unsupported, attached, refuse


def require_support(net: NetParameter, layers: Sequence[LayerParameter]) -> None:
    """Only `layers`, which the net's state includes, are checked, since the others change no result."""
    refuse(attached(net) + [each._replace(layers=(spec.name,)) for spec in layers for each in unsupported_in(spec)])


def unsupported_in(spec: LayerParameter) -> list[Unsupported]:
    """A finding that belongs to no known fork is attributed to the fork of the layer's other findings."""
    findings = list(_findings(spec))
    fork = next((each.fork for each in findings if each.fork), None)
    return [each._replace(fork=each.fork or fork) for each in findings]


def _findings(spec: LayerParameter) -> Iterator[Unsupported]:
    unknown = attached(spec)
    if spec.type in LAYER_TYPES:
        for path in unimplemented_fields(spec):
            block, _, name = path.rpartition(".")
            owner = functools.reduce(getattr, filter(None, block.split(".")), spec).DESCRIPTOR.name
            complaint = f"{path} would change the results, and is not supported"
            yield Unsupported("field", name, complaint, fork_of(name, owner))
    elif not any(each.kind == "type" for each in unknown):  # For the V1 syntax, the parser has reported it already.
        yield unknown_type(spec.type, LAYER_TYPES)
    if spec.type == "Python" and (module := spec.python_param.module) and not _can_import(module):
        complaint = f"No module named {quoted(module)}; add its folder to PYTHONPATH"
        yield Unsupported("module", module, complaint, fork_of(module))
    yield from unknown


def _can_import(module: str) -> bool:
    """Only its outermost package is looked for, since looking inside that would run its code."""
    package = module.partition(".")[0]
    return module in sys.modules or package in sys.modules or bool(package and importlib.util.find_spec(package))
