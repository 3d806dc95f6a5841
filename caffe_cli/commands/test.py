from typing import Any

import click

from caffe_cli.command import Command
from caffe_cli.options import json_option, option, seed_option
from caffe_cli.reports.output import check_destination, publish
from caffe_cli.training.options import given_once, solver_options


@click.command(
    cls=Command, epilog="\b\nExample:\n  caffe-py test net.prototxt --weights net.caffemodel --iterations 100"
)
@click.argument("model", required=False)
@option("--model", "model_flag", hidden=True)
@option("--weights", required=True, metavar="FILE", help="A .caffemodel, or several separated by commas.")
@option("--iterations", type=click.IntRange(min=1), default=50, metavar="N", help="Score N batches.  [default: 50]")
@seed_option
@solver_options
@json_option
def test(model: str | None, model_flag: str | None, weights: str, json_path: str | None, **options: Any) -> None:
    """Score a trained net on its test data.

    MODEL is a .prototxt file with a data layer for the TEST phase. Each output's mean over the batches is printed.
    """
    model = given_once("model", model, model_flag)
    check_destination(json_path, model, *weights.split(","))
    from caffe_cli.training.scoring import draw_scores, score

    publish(score(model, weights.split(","), **options), draw_scores, json_path)
