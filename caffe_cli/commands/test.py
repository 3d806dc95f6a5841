from typing import Any

import click

from caffe_cli.command import Command
from caffe_cli.options import json_option, seed_option
from caffe_cli.reports.output import check_destination, publish
from caffe_cli.training.options import given_once, solver_options


@click.command(
    cls=Command, epilog="\b\nExample:\n  caffe-py test net.prototxt --weights net.caffemodel --iterations 100"
)
@click.argument("model", required=False)
@click.option("--model", "model_flag", hidden=True)
@click.option("--weights", required=True, metavar="FILE", help="A .caffemodel, or several with commas.")
@click.option("--iterations", type=click.IntRange(min=1), default=50, show_default=True, metavar="N", help="Batches.")
@seed_option
@solver_options
@json_option
def test(model: str | None, model_flag: str | None, weights: str, json_path: str | None, **options: Any) -> None:
    """Score a trained net on its test data."""
    model = given_once("model", model, model_flag)
    check_destination(json_path, model, *weights.split(","))
    from caffe_cli.training.scoring import draw_scores, score

    publish(score(model, weights.split(","), **options), draw_scores, json_path)
