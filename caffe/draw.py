"""Drawing a net through Graphviz, under pycaffe's names."""

import html
import subprocess
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from caffe.graph.known_shapes import known_shapes
from caffe_core import Shape
from caffe_prototxt.errors import CaffeError, StrPath, located, quoted, require, shape_text
from caffe_prototxt.files import replacing
from caffe_prototxt.nets import upgraded
from caffe_prototxt.schema import TEST, TRAIN, LayerParameter, NetParameter, Phase
from caffe_prototxt.strings import printable

_DOT_SUFFIXES = ("dot", "gv", "raw")
_COLOURS = {"Convolution": "#c6dbf7", "Deconvolution": "#c6dbf7", "InnerProduct": "#dccff5", "Pooling": "#c3e8dc"}
_INPUT_COLOUR, _OTHER_COLOUR = "#fbe3b8", "#e8ebf0"


class DrawnLayer(NamedTuple):
    spec: LayerParameter
    shapes: Sequence[Shape | None]  # of its tops


class _Edge(NamedTuple):
    writer: int
    reader: int
    blob: str


def draw_net_to_file(
    caffe_net: NetParameter, filename: StrPath, rankdir: str = "LR", phase: int | None = None, display_lrm: bool = False
) -> None:
    """Save the drawing in the format that the file's suffix names."""
    save(_net_as_dot(caffe_net, rankdir, phase, display_lrm), filename)


def draw_net(
    caffe_net: NetParameter, rankdir: str, ext: str = "png", phase: int | None = None, display_lrm: bool = False
) -> bytes:
    """The drawing of one phase's layers, or of all. `display_lrm` adds the parameters' `lr_mult`."""
    return _render(_net_as_dot(caffe_net, rankdir, phase, display_lrm), ext)


def get_pydot_graph(
    caffe_net: NetParameter, rankdir: str, label_edges: bool = True, phase: int | None = None, display_lrm: bool = False
) -> Any:
    """The drawing as a `pydot.Dot`, for which pydot must be installed."""
    import pydot

    (graph,) = pydot.graph_from_dot_data(_net_as_dot(caffe_net, rankdir, phase, display_lrm))
    for edge in [] if label_edges else graph.get_edges():
        edge.set("label", "")
    return graph


def save(dot: str, filename: StrPath) -> None:
    with located(filename), replacing(filename) as temporary:
        temporary.write_bytes(_render(dot, Path(filename).suffix[1:]))


def as_dot(captions: Sequence[str], layers: Sequence[DrawnLayer], rankdir: str, display_lrm: bool = False) -> str:
    """The graph in Graphviz's language. Nodes are numbered, so the user's names appear only in labels."""
    require(rankdir in ("LR", "RL", "TB", "BT"), f"rankdir must be LR, RL, TB or BT, not {quoted(str(rankdir))}")
    edges = _edges([layer.spec for layer in layers])
    box_of = _boxes(layers, edges)
    boxes = defaultdict(list)
    for index, layer in enumerate(layers):
        boxes[box_of[index]].append(layer)
    caption = "<br/>".join(_text(line) for each in captions for line in textwrap.wrap(each, 60, break_long_words=False))
    lines = [
        f'graph [rankdir={rankdir}, ranksep=0.3, fontname="Helvetica", labelloc=t, label=<{caption} >]',
        'node [shape=plain, fontname="Helvetica", fontsize=11]',
        'edge [color="#667085", arrowsize=0.7, fontname="Helvetica", fontsize=10]',
        *(f"layer{index} [label=<{_table(box, display_lrm)}>]" for index, box in boxes.items()),
    ]
    for writer, reader, blob in edges:
        if box_of[writer] != box_of[reader]:
            label = f" [label=< {_text(blob)} >]" if len(layers[writer].spec.top) > 1 else ""
            lines.append(f"layer{box_of[writer]} -> layer{box_of[reader]}{label}")
    return "digraph net {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _net_as_dot(caffe_net: NetParameter, rankdir: str, phase: int | None, display_lrm: bool) -> str:
    net = NetParameter()
    net.CopyFrom(caffe_net)
    specs = [spec for spec in upgraded(net).layer if phase is None or phase in _phases(spec)]
    return as_dot([net.name], list(map(DrawnLayer, specs, known_shapes(specs))), rankdir, display_lrm)


def _render(dot: str, suffix: str) -> bytes:
    require(suffix, "give a suffix that names the format, such as .svg, .png, .pdf or .dot")
    if suffix.lower() in _DOT_SUFFIXES:
        return dot.encode()
    try:
        done = subprocess.run(["dot", f"-T{suffix.lower()}"], input=dot.encode(), capture_output=True)
    except FileNotFoundError:
        advice = "Install Graphviz (as with `apt install graphviz`), or draw to a .dot file, which needs no program"
        raise CaffeError(f"drawing .{suffix} needs Graphviz's program `dot`, which is not on PATH. {advice}") from None
    require(done.returncode == 0, f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _phases(spec: LayerParameter) -> list["Phase.ValueType"]:
    """The phases in which the layer takes part at some level and stage."""
    phases = [TRAIN, TEST]
    if spec.include and all(rule.HasField("phase") for rule in spec.include):
        return [phase for phase in phases if any(rule.phase == phase for rule in spec.include)]
    excluded = [rule.phase for rule in spec.exclude if [field.name for field, _ in rule.ListFields()] == ["phase"]]
    return [phase for phase in phases if phase not in excluded]


def _edges(specs: Sequence[LayerParameter]) -> list[_Edge]:
    """A blob can have several writers, which belong to different phases or stages."""
    edges: list[_Edge] = []
    writers: dict[tuple[int, str], list[int]] = defaultdict(list)
    for index, spec in enumerate(specs):
        for phase in _phases(spec):
            edges += [_Edge(writer, index, name) for name in spec.bottom for writer in writers[phase, name]]
            for name in spec.top:
                writers[phase, name] = [index] if name in spec.bottom else [*writers[phase, name], index]
    return list(dict.fromkeys(edges))


def _boxes(layers: Sequence[DrawnLayer], edges: Sequence[_Edge]) -> list[int]:
    """For each layer, the first layer of its box. An in-place layer joins the layer that feeds only it."""
    outgoing, incoming = Counter(edge.writer for edge in edges), Counter(edge.reader for edge in edges)
    box_of = list(range(len(layers)))
    for writer, reader, blob in edges:
        before, spec = layers[writer].spec, layers[reader].spec
        if outgoing[writer] == incoming[reader] == 1 and list(before.top) == list(spec.top) == [blob]:
            box_of[reader] = box_of[writer]
    return box_of


def _table(box: Sequence[DrawnLayer], display_lrm: bool) -> str:
    (first, _), *in_place = box
    colour = _COLOURS.get(first.type, _OTHER_COLOUR) if first.bottom else _INPUT_COLOUR
    cells = [(colour, f"<b>{_text(first.name)} </b>"), (colour, "<br/>".join(map(_text, _details(first, display_lrm))))]
    cells += [(_OTHER_COLOUR, _text(f"{spec.name} ({', '.join(_details(spec, display_lrm))})")) for spec, _ in in_place]
    for name, shape in zip(first.top, box[-1].shapes, strict=True):
        words = [] if list(first.top) == [first.name] else [name]
        words += [] if shape is None else [shape_text(shape)]
        cells += [("white", _text(": ".join(words)))] if any(words) else []
    rows = "".join(f'<tr><td bgcolor="{fill}">{content}</td></tr>' for fill, content in cells)
    return f'<table border="1" color="#98a1b3" cellborder="0" cellspacing="0" cellpadding="2">{rows}</table>'


def _details(spec: LayerParameter, display_lrm: bool) -> Iterator[str]:
    phases = _phases(spec)
    yield spec.type + (f", {Phase.Name(phases[0])} only" if len(phases) == 1 else "")
    if spec.type == "Pooling":
        param = spec.pooling_param
        yield ", ".join([param.PoolMethod.Name(param.pool), *(["global"] if param.global_pooling else _window(param))])
    elif window := ", ".join(_window(spec.convolution_param)):
        yield window
    if display_lrm and spec.param:
        yield "lr_mult " + ", ".join(f"{param.lr_mult:g}" for param in spec.param)


def _window(param: Any) -> Iterator[str]:
    """The sizes that a convolution or a pooling spells out, such as "kernel 3" and "stride 1x2"."""
    given = {field.name: [value] if field.has_presence else value for field, value in param.ListFields()}
    for name in ("kernel", "stride", "pad", "dilation", "group"):
        sides = [getattr(param, f"{name}_{side}") for side in "hw"] if given.keys() & {f"{name}_h", f"{name}_w"} else []
        if sizes := sides or given.get("kernel_size" if name == "kernel" else name):
            yield f"{name} {shape_text(sizes)}"


def _text(text: str) -> str:
    """Graphviz reads a label as HTML, and also replaces escapes such as \\N in it."""
    return html.escape(printable(text)).replace("\\", "\\\\")
