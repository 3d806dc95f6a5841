"""Which layers `test-layer` examines."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import text_encoding

from caffe import Gradients
from caffe.graph import Graph, Node, Value
from caffe_cli.checking.layer_checks import Findings, examine
from caffe_cli.checking.subject import Subject
from caffe_cli.nets.lone_layer import describe_layer, select_nodes
from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_core.progress import report_progress
from caffe_layers import LAYER_TYPES
from caffe_prototxt.errors import located, require
from caffe_prototxt.schema import LayerParameter, Phase


def of_model(model: Model, patterns: tuple[str, ...]) -> list[Subject]:
    graph = model.graph(Gradients(from_outputs=True))
    with located(model.source):
        nodes = select_nodes(graph, patterns)
        require(nodes, "it has no layers besides its inputs")
    return [_subject(model.source, graph, node) for node in nodes]


def _subject(source: str, graph: Graph, node: Node) -> Subject:
    spec, shapes = node.layer.spec, [graph.shapes[value] for value in node.bottoms]
    if spec.type != "Python":
        return Subject(source, spec, shapes)
    needs_diff = frozenset(index for index, needed in enumerate(node.propagate_down) if needed)
    return Subject(source, spec, shapes, needs_diff, any(map(_holds_probabilities, node.bottoms[:1])))


def _holds_probabilities(value: Value) -> bool:
    while value.producer and value.producer.layer.type in ("Split", "Reshape", "Flatten"):
        value = value.producer.bottoms[0]
    return value.producer is not None and value.producer.layer.type in ("Sigmoid", "Softmax")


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
        key = _essence(subject.spec), tuple(subject.bottoms), subject.needs_diff, subject.takes_probabilities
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
