"""Checking a list of layers, and the JSON report of `test-layer`. Scripts rely on its keys."""

import math
from dataclasses import replace
from pathlib import Path

from caffe_cli.checking import Check
from caffe_cli.checking.expected import check_expected
from caffe_cli.checking.layer_checks import LayerResult, examine
from caffe_cli.checking.real_values import RealValues, forward_through, read_inputs
from caffe_cli.checking.subjects import Subject, built_in, chosen_nodes, of_node
from caffe_cli.inputs.options import InputOptions
from caffe_cli.nets.model import load_model
from caffe_cli.options import Request
from caffe_cli.reports.output import Document
from caffe_cli.timing.notes import model_notes
from caffe_cli.timing.report import common_fields
from caffe_cli.timing.samples import summary
from caffe_core.progress import report_progress
from caffe_prototxt.errors import some_names


def check_built_in(request: Request, folder: Path) -> Document:
    return _report(_on_random_values(built_in(folder), request), request)


def check_model(
    request: Request, folder: Path, options: InputOptions, weights: str | None, expect: str | None
) -> Document:
    is_real = bool(options.files or weights or expect)
    request = replace(request, phase=request.phase or ("TEST" if expect or (is_real and request.model) else "TRAIN"))
    first_rows = bool(request.batch_size)
    request, inputs = read_inputs(request, options)
    model = load_model(request, None, folder)
    model.stand_ins = [each for each in model.stand_ins if not inputs.keys() & each.layer.spec.top]
    graph, nodes = chosen_nodes(model, request.layers)
    if request.layer_type == "Python":  # With no net to say so, a top of one number is taken for a loss.
        nodes[0].layer.spec.loss_weight[:] = [float(math.prod(graph.shapes[top]) == 1) for top in nodes[0].tops]
    notes = model_notes(model, request)
    if not is_real:
        layers = _on_random_values([of_node(model.source, graph, node) for node in nodes], request)
        return _report(layers, request) | {"synthetic_data": model.synthetic, "notes": notes}

    real = RealValues(inputs, weights, expect)
    expected, unused = check_expected(model, graph, nodes, real, request, first_rows) if expect else ({}, [])
    layers, chosen = [], {node.index: node for node in nodes}
    for node, bottoms, params in forward_through(real.net(model, request, request.precision, True), nodes[-1].index):
        if node.index in chosen:
            report_progress(f"Checking layer {len(layers) + 1} of {len(nodes)}: {node.layer.name}")
            subject = of_node(model.source, graph, chosen[node.index])
            subject = replace(subject, bottoms=[each.shape for each in bottoms], values=bottoms, params=params)
            result = examine(subject, request)
            layers.append(_layer(subject, replace(result, checks=result.checks | {"expect": expected.get(node.index)})))
    if random_inputs := [name for name in graph.inputs if name not in inputs]:
        notes["random_inputs"] = f"No --input was given for {some_names(random_inputs, 5)}, so random values are used."
    if not weights and any(node.layer.blobs for node in graph.nodes):
        notes["no_weights"] = "No --weights were given, so the parameters have initial values, not trained ones."
    if unused := [name for name in unused if name not in graph.inputs]:
        notes["not_compared"] = f"The chosen layers do not make {some_names(unused, 5)}, so these were not compared."
    return _report(layers, request) | {"synthetic_data": model.synthetic, "notes": notes, "expect": expect}


def _on_random_values(subjects: list[Subject], request: Request) -> list[Document]:
    """Layers that differ only in their names are checked once."""
    results: dict[object, LayerResult] = {}
    layers = []
    for number, subject in enumerate(subjects, 1):
        if (key := subject.key()) not in results:
            report_progress(f"Checking layer {number} of {len(subjects)}: {subject.spec.name}")
            results[key] = examine(subject, request)
        layers.append(_layer(subject, results[key]))
    return layers


def _report(layers: list[Document], request: Request) -> Document:
    passed = all(layer["passed"] for layer in layers)
    return common_fields(request) | {
        "synthetic_data": [],
        "notes": {},
        "expect": None,
        "layers": layers,
        "passed": passed,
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
    element = check.worst and check.worst.document()
    return vars(check) | {"error": error, "tolerance": tolerance, "worst": element, "passed": check.passed}
