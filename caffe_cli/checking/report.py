"""Checking a list of layers, and the JSON report of `test-layer`. Scripts rely on its keys."""

import math

from caffe_cli.checking import Check
from caffe_cli.checking.layer_checks import LayerResult, examine
from caffe_cli.checking.subjects import Subject
from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_cli.reports.output import Document
from caffe_cli.timing.notes import model_notes
from caffe_cli.timing.report import common_fields
from caffe_cli.timing.samples import summary
from caffe_core.progress import report_progress


def check_all(subjects: list[Subject], model: Model | None, request: Request) -> Document:
    """Layers that differ only in their names are checked once."""
    results: dict[object, LayerResult] = {}
    layers = []
    for number, subject in enumerate(subjects, 1):
        if (key := subject.key()) not in results:
            report_progress(f"Checking layer {number} of {len(subjects)}: {subject.spec.name}")
            results[key] = examine(subject, request)
        layers.append(_layer(subject, results[key]))
    return common_fields(request) | {
        "synthetic_data": model.synthetic if model else [],
        "notes": model_notes(model, request) if model else {},
        "layers": layers,
        "passed": all(layer["passed"] for layer in layers),
    }


def _layer(subject: Subject, result: LayerResult) -> Document:
    return {
        "name": subject.spec.name,
        "type": subject.spec.type,
        "bottoms": subject.bottoms,
        "tops": result.tops,
        "kernel": result.row.kernel if result.row else "none",
        "forward_ms": result.row and summary(result.row.forward),
        "backward_ms": result.row and summary(result.row.backward),
        "checks": {name: check and _check(check) for name, check in result.checks.items()},
        "ranges": result.ranges,
        "passed": result.passed,
    }


def _check(check: Check) -> Document:
    error = check.error if math.isfinite(check.error) else None  # JSON has no infinity.
    tolerance = check.tolerance if math.isfinite(check.tolerance) else None
    return vars(check) | {"error": error, "tolerance": tolerance, "passed": check.passed}
