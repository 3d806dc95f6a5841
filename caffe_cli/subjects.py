"""Which layers `test-layer` examines."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import text_encoding

from caffe import Gradients
from caffe_cli.layer_checks import Findings, Subject, examine
from caffe_cli.lone_layer import describe_layer, select_nodes
from caffe_cli.model import Model
from caffe_cli.options import Request
from caffe_core.progress import report_progress
from caffe_layers import LAYER_TYPES
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import LayerParameter, Phase


def of_model(model: Model, patterns: tuple[str, ...]) -> list[Subject]:
    graph = model.graph(Gradients(wanted=False))
    with located(model.source):
        nodes = select_nodes(graph, patterns)
        require(nodes, "it has no layers besides its inputs")
    return [Subject(model.source, node.layer.spec, [graph.shapes[value] for value in node.bottoms]) for node in nodes]


def built_in(folder: Path) -> list[Subject]:
    return [subject for type_name in sorted(LAYER_TYPES) for subject in cases_of(type_name, folder)]


def cases_of(type_name: str, folder: Path) -> Iterator[Subject]:
    """The files that the cases need go into `folder`."""
    for number, case in enumerate(LAYER_TYPES[type_name].cases, 1):
        own = folder / f"{type_name}{number}"
        own.mkdir()
        if case.files:
            case.files(own)
        path = text_encoding.CEscape(own.as_posix().encode(), as_utf8=False)
        spec = describe_layer(type_name, case.param.replace("FOLDER", path), len(case.bottoms), case.tops)
        spec.name, spec.phase = f"{type_name} {number}", Phase.Value(case.phase)
        yield Subject("the built-in cases", spec, case.bottoms)


def examine_all(subjects: list[Subject], request: Request) -> list[Findings]:
    """Layers that differ only in their names are examined once."""
    seen: dict[object, Findings] = {}
    results = []
    for number, subject in enumerate(subjects, 1):
        key = _essence(subject.spec), tuple(subject.bottoms)
        if key not in seen:
            report_progress(f"Checking layer {number} of {len(subjects)}: {subject.spec.name}")
            seen[key] = examine(subject, request)
        results.append(dataclasses.replace(seen[key], subject=subject))
    return results


def _essence(spec: LayerParameter) -> bytes:
    copy = LayerParameter()
    copy.CopyFrom(spec)
    if spec.bottom:  # A source's tops name its datasets.
        copy.name, copy.bottom[:], copy.top[:] = "", [], [""] * len(spec.top)
    return copy.SerializePartialToString(deterministic=True)
