"""The reports as JSON documents, from which the tables are drawn too. Scripts rely on their keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from caffe import Net
from caffe_cli import hardware
from caffe_cli.layer_checks import Check, Findings
from caffe_cli.model import Model
from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document
from caffe_cli.timing import Samples, Timing
from caffe_core import current_device
from caffe_prototxt.schema import Phase


def time_document(model: Model, net: Net, timing: Timing, request: Request) -> Document:
    steps = [
        {
            "layers": row.layers,
            "types": row.types,
            "kernel": row.kernel,
            "blob": row.blob,
            "shape": row.shape,
            "forward_ms": _summary(row.forward, raw=False),
            "backward_ms": _summary(row.backward, raw=False),
            "macs": row.macs,
            "bytes": row.bytes,
        }
        for row in timing.rows
    ]
    return _conditions(request) | {
        "model": model.source,
        "name": model.definition.name,
        "phase": Phase.Name(model.definition.state.phase),
        "synthetic_data": model.synthetic,
        "blobs": {name: blob.shape for name, blob in net.blobs.items()},
        "first_run_ms": timing.first_run_ms,
        "forward_ms": _summary(timing.forward),
        "backward_ms": _summary(timing.backward),
        "total_ms": _summary(timing.total),
        "inputs_to_gpu_ms": _summary(timing.inputs_to_gpu),
        "outputs_to_host_ms": _summary(timing.outputs_to_host),
        "steps": steps,
    }


def check_document(results: Sequence[Findings], synthetic: list[str], request: Request) -> Document:
    layers = [
        {
            "name": each.subject.spec.name,
            "type": each.subject.spec.type,
            "bottoms": each.subject.bottoms,
            "tops": each.tops,
            "kernel": each.row.kernel if each.row else "none",
            "forward_ms": each.row and _summary(each.row.forward, raw=False),
            "backward_ms": each.row and _summary(each.row.backward, raw=False),
            "checks": {name: check and _check(check) for name, check in each.checks.items()},
            "passed": each.passed,
        }
        for each in results
    ]
    passed = all(each.passed for each in results)
    return _conditions(request) | {"synthetic_data": synthetic, "layers": layers, "passed": passed}


def _conditions(request: Request) -> Document:
    device = current_device()
    return {
        "schema": SCHEMA,
        "device": hardware.device_facts(device),
        "precision": request.precision,
        "seed": request.seed,
        "versions": hardware.library_versions() | (hardware.cuda_versions() if device.is_gpu else {}),
    }


def _summary(samples: Samples, raw: bool = True) -> dict[str, Any] | None:
    if not samples:
        return None
    lowest, p25, median, p75 = np.percentile(samples, [0, 25, 50, 75]).tolist()
    return {"median": median, "p25": p25, "p75": p75, "min": lowest} | ({"samples": samples} if raw else {})


def _check(check: Check) -> dict[str, Any]:
    error = check.error if math.isfinite(check.error) else None  # JSON has no infinity.
    return {"part": check.part, "error": error, "tolerance": check.tolerance, "passed": check.passed}
