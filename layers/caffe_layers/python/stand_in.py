"""Substituting the built-in Proposal for py-faster-rcnn's Python proposal layer, when its module is missing."""

import importlib.machinery
import importlib.util
import re
import sys

from caffe_layers import warn_once
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import TRAIN, LayerParameter

_MODULES = ("rpn.proposal_layer", "lib.rpn.proposal_layer")
_FIELDS = {"feat_stride": "feat_stride", "base_size": "base_size", "scales": "scale", "ratios": "ratio"}
_TRAINING_COUNTS = {"pre_nms_topn": 12000, "post_nms_topn": 2000}  # Those for TEST are Proposal's defaults.


def with_stand_in(spec: LayerParameter) -> LayerParameter:
    """A Proposal layer's definition if `spec` needs the substitute, and otherwise `spec`. Nothing is imported."""
    if not _needs_stand_in(spec):
        return spec
    with located(f"layer '{spec.name}' (Python)"):
        layer = _as_proposal(spec)
    outcome = "so the built-in Proposal runs, with py-faster-rcnn's default settings"
    warn_once(f"{spec.python_param.module} is not on the Python path, {outcome}")
    return layer


def _needs_stand_in(spec: LayerParameter) -> bool:
    param = spec.python_param
    is_proposal = spec.type == "Python" and param.module in _MODULES and param.layer == "ProposalLayer"
    return is_proposal and len(spec.bottom) == 3 and len(spec.top) in (1, 2) and not _is_on_path(param.module)


def _as_proposal(spec: LayerParameter) -> LayerParameter:
    layer = LayerParameter()
    layer.CopyFrom(spec)
    layer.type = "Proposal"
    layer.ClearField("python_param")
    settings: dict[str, object] = dict(_TRAINING_COUNTS if spec.phase == TRAIN else {})
    _, *parts = re.split(r"""(\w+)['"]?\s*:""", spec.python_param.param_str)
    for key, text in zip(parts[::2], parts[1::2], strict=True):
        require(key in _FIELDS, f"its module is not on the Python path, and the built-in layer knows no '{key}'")
        numbers = [float(number) for number in re.findall(r"-?\d*\.?\d+", text)]
        is_whole = len(numbers) == 1 and numbers[0].is_integer() and 0 < numbers[0] < 2**31
        require(numbers if key.endswith("s") else is_whole, f"param_str gives '{key}' as{text[:40]}")
        settings[_FIELDS[key]] = numbers if key.endswith("s") else int(numbers[0])
    require("feat_stride" in settings, "param_str must give 'feat_stride'")
    layer.MergeFrom(LayerParameter(proposal_param=settings))  # type: ignore[arg-type]
    return layer


def _is_on_path(module: str) -> bool:
    if module in sys.modules:
        return True
    package, *inner = module.split(".")
    found = importlib.util.find_spec(package)
    for name in inner:
        found = found and importlib.machinery.PathFinder.find_spec(name, list(found.submodule_search_locations or ()))
    return found is not None
