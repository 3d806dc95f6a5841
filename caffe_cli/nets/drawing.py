"""`inspect --draw`: the layers that the options choose, whether or not the net could run."""

import fnmatch

import click

from caffe.draw import DrawnLayer, as_dot, save
from caffe.graph.known_shapes import known_shapes
from caffe.graph.rules import filter_layers
from caffe.net import with_state
from caffe_cli.nets.model import likely_phase
from caffe_cli.nets.stand_ins import Inputs
from caffe_cli.options import Request
from caffe_cli.reports.output import STANDARD_OUTPUT, print_lines
from caffe_cli.terminal import printable, progress_shown
from caffe_prototxt.errors import located, require
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import Phase


def save_drawing(request: Request, path: str) -> None:
    source = str(request.model)
    net = read_net(source)
    phase = request.phase or likely_phase(net)
    with progress_shown(), located(source):
        specs = filter_layers(with_state(net, Phase.Value(phase), request.level, request.stages))
        inputs = Inputs(specs, request.shapes, request.batch_size, shapes_only=True)
        shapes = known_shapes([inputs.reshaped(spec) for spec in specs])
        layers = [layer for layer in map(DrawnLayer, specs, shapes) if _is_chosen(layer.spec.name, request)]
        require(layers, f"there is nothing to draw: no layer of phase {phase} matches the options")
    assumed = [f"Assumed shapes for {each.layer}, since {each.reason}" for each in inputs.stand_ins if each.reason]
    dot = as_dot([f"{net.name or source}, {phase}", *assumed], layers, "TB")
    if path == STANDARD_OUTPUT:
        print_lines(*dot.splitlines())
        return
    save(dot, path)
    remark = ", without the shapes that are unknown" if any(None in layer.shapes for layer in layers) else ""
    click.echo(printable(f"Drew {path}{remark}."), err=True)


def _is_chosen(name: str, request: Request) -> bool:
    return not request.layers or any(name == each or fnmatch.fnmatchcase(name, each) for each in request.layers)
