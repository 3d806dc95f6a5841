"""`inspect --draw` and `caffe.draw`."""

import itertools
import re
import shutil
from xml.etree import ElementTree

import pytest
from google.protobuf import text_format

import caffe
from caffe.proto import caffe_pb2
from caffe_cli.terminal import printable
from tests.cli.odd_names import NAMES, odd_net
from tests.support import ROOT, conv, dense, inputs, layer

LENET = ROOT / "examples" / "lenet.prototxt"
OLD_SYNTAX = """
input: "x" input_dim: 1 input_dim: 3 input_dim: 9 input_dim: 9
layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" convolution_param { num_output: 4 kernel_size: 3 stride: 2 } }
"""
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def parsed(*lines):
    return text_format.Parse("\n".join(lines), caffe_pb2.NetParameter())


def graph(dot):
    """The lines of each box by its first, and the edges between the boxes."""
    labels = re.findall(r"(layer\d+) \[label=<(<table.*)>\]", dot)
    boxes = {node: [line.strip() for line in re.split(r"<.*?>", label) if line] for node, label in labels}
    edges = {(boxes[a][0], boxes[b][0]) for a, b in re.findall(r"(layer\d+) -> (layer\d+)", dot)}
    return {name: lines for name, *lines in boxes.values()}, edges


def drawn(net, **options):
    return graph(caffe.draw.draw_net(net, "LR", "dot", **options).decode())


def test_lenet_has_its_layers_shapes_and_edges(cli):
    boxes, edges = graph(cli("inspect", LENET, "--batch-size", 2, "--draw", "-").stdout)
    assert boxes["pool1"] == ["Pooling", "MAX, kernel 2, stride 2", "2x20x12x12"]
    assert boxes["hidden"] == ["InnerProduct", "relu (ReLU)", "2x500"]
    chain = ["input", "conv1", "pool1", "conv2", "pool2", "hidden", "scores", "loss"]
    assert edges == {*itertools.pairwise(chain), ("input", "loss")}
    boxes, edges = graph(cli("inspect", LENET, "--layer", "*2", "--draw", "-").stdout)
    assert edges == {("conv2", "pool2")} and boxes["pool2"][-1] == "64x50x4x4"


def test_both_ways_draw_the_older_syntax_alike_and_leave_it_as_it_was(cli, model):
    net = parsed(OLD_SYNTAX)
    assert drawn(net) == graph(cli("inspect", model(OLD_SYNTAX), "--draw", "-").stdout)
    assert drawn(net)[0]["c"] == ["Convolution", "kernel 3, stride 2", "1x4x4x4"] and net == parsed(OLD_SYNTAX)


def test_a_blob_that_is_read_before_it_changes_in_place_keeps_its_own_box():
    lines = inputs(x=(1, 2)), dense("x", "a", 2), layer("ReLU", "x", "x", name="relu"), dense("x", "b", 2)
    assert drawn(parsed(*lines))[1] == {("input", "a"), ("input", "relu"), ("relu", "b")}


def test_the_phase_chooses_the_layers():
    shape = "include {{ phase: {} }} input_param {{ shape {{ dim: {} dim: 2 }} }}".format
    sources = [layer("Input", "", "x", shape(phase, size), name=phase) for phase, size in (("TRAIN", 8), ("TEST", 1))]
    net = parsed(*sources, dense("x", "y", 3), layer("ReLU", "x", "z", "exclude { phase: TEST }"))
    assert drawn(net)[1] == {("TRAIN", "y"), ("TEST", "y"), ("TRAIN", "z")}
    assert drawn(net, phase=caffe.TRAIN)[0]["y"][-1] == "8x3"
    boxes, edges = drawn(net, phase=caffe.TEST)
    assert edges == {("TEST", "y")} and boxes["y"][-1] == "1x3"


@pytest.mark.parametrize(
    "obstacle",
    [
        layer("Data", "", "u", "data_param { source: 'missing' backend: LMDB batch_size: 2 }"),
        layer("Unheard", "x", "u"),
        layer("Python", "x", "u", "python_param { module: 'missing' layer: 'Any' }"),
        layer("Eltwise", "x", "u"),
        layer("ReLU", "nowhere", "u"),
    ],
)
def test_a_net_that_cannot_run_is_drawn_with_the_shapes_that_are_known(cli, model, in_tmp, obstacle):
    lines = inputs(x=(1, 3, 8, 8)), obstacle, dense("u", "after", 2), conv("x", "beside", 4)
    assert "without the shapes" in cli("inspect", model(*lines), "--draw", "net.dot", status=2).stderr
    for boxes, edges in (graph((in_tmp / "net.dot").read_text()), drawn(parsed(*lines))):
        assert boxes["after"] == ["InnerProduct"] and boxes["beside"][-1] == "1x4x8x8" and ("u", "after") in edges


def test_only_dot_files_need_no_graphviz(cli, in_tmp, monkeypatch):
    monkeypatch.setenv("PATH", str(in_tmp))
    (in_tmp / "net.svg").write_text("earlier")
    assert "Install Graphviz" in cli("inspect", LENET, "--draw", "net.svg", status=2).stderr
    cli("inspect", LENET, "--draw", "net.dot")
    assert (in_tmp / "net.dot").read_text().startswith("digraph") and (in_tmp / "net.svg").read_text() == "earlier"


def test_the_drawing_cannot_replace_the_model(cli, model):
    net = model(inputs(x=(1,)))
    assert "would replace an input" in cli("inspect", net, "--draw", net, status=2).stderr


@needs_graphviz
def test_the_suffix_names_the_format(in_tmp):
    caffe.draw.draw_net_to_file(parsed(OLD_SYNTAX), "net.png")
    assert (in_tmp / "net.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(caffe.CaffeError, match=r"net\.doc: Graphviz failed"):
        caffe.draw.draw_net_to_file(parsed(OLD_SYNTAX), "net.doc")


@needs_graphviz
def test_names_stay_text():
    net = parsed(*odd_net())
    net.layer.add(name="\\N\\G]]>\\", type="<b>", bottom=[NAMES[-1]], top=["", "\\E"])
    net.layer.add(name="", type="", bottom=["", "\\E"])
    svg = ElementTree.fromstring(caffe.draw.draw_net(net, "TB", "svg"))
    shown = {each.text.replace("\xa0", " ").strip() for each in svg.findall(".//{*}text")}
    assert {printable(name).strip() for name in [*NAMES, "\\N\\G]]>\\", "<b>", "\\E"]} <= shown
    assert not svg.findall(".//{*}script")


def test_pydot_gets_the_same_graph():
    pytest.importorskip("pydot")
    dot = caffe.draw.get_pydot_graph(parsed(LENET.read_text()), "LR", label_edges=False)
    assert len(dot.get_edges()) == 8 and not any(edge.get("label") for edge in dot.get_edges())
