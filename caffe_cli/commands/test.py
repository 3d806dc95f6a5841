from typing import Any

import click

from caffe_cli.command import Command
from caffe_cli.options import Request, given_once, json_option, option, seed_option, solver_options
from caffe_cli.reports.output import check_destination, publish

_EXAMPLE = "\b\nExample:\n  caffe-py test net.prototxt --weights net.caffemodel --iterations 100"


@click.command(cls=Command, epilog=_EXAMPLE)
@click.argument("model", required=False)
@option("--model", "model_flag", hidden=True)
@option("--weights", required=True, metavar="FILE", help="A .caffemodel, or several separated by commas.")
@option("--iterations", type=click.IntRange(min=1), default=50, metavar="N", help="Score N batches.  [default: 50]")
@seed_option
@solver_options
@json_option
def test(weights: str, iterations: int, log_dir: str | None, json_path: str | None, **options: Any) -> None:
    """Score a trained net on its test data.

    MODEL is a .prototxt file with a data layer for the TEST phase. Each output's mean over the batches is printed.
    """
    model = given_once("model", options.pop("model"), options.pop("model_flag"))
    gpus = options.pop("gpus")  # As in Caffe, only the first is used. An empty list means all.
    request = Request(model, gpu=None if gpus is None else (gpus or [0])[0], **options)
    check_destination(json_path, model, *weights.split(","))
    from caffe_cli.training.scoring import draw_scores, score

    publish(score(request, weights.split(","), iterations, log_dir), draw_scores, json_path)
