from typing import Any

import click

from caffe_cli.command import Command
from caffe_cli.options import given_once, option, solver_options

_EXAMPLES = """\b
Examples:
  caffe-py train solver.prototxt --gpu 0
  caffe-py train solver.prototxt --cpu --set max_iter=500 --weights pretrained.caffemodel
  caffe-py train solver.prototxt --snapshot snapshots/net_iter_500.solverstate
"""
_EFFECTS = click.Choice(["stop", "snapshot", "none"])
_SIGNALLED = 128  # plus the signal's number, as shells report it


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("solver", required=False)
@option("--solver", "solver_flag", hidden=True)
@option("--snapshot", metavar="FILE", help="Resume from this .solverstate.")
@option("--weights", metavar="FILE", help="Fine-tune from this .caffemodel, or several separated by commas.")
@option("--set", "settings", multiple=True, metavar="FIELD=VALUE", help="Override a solver field. Repeatable.")
@option("--cpu", is_flag=True, help="Train on the CPU, whatever solver_mode says.")
@solver_options
@option("--sigint-effect", type=_EFFECTS, default="stop", show_default=True, help="What Ctrl-C does.")
@option("--sighup-effect", type=_EFFECTS, default="snapshot", show_default=True, help="What SIGHUP does.")
def train(solver: str | None, solver_flag: str | None, sigint_effect: str, sighup_effect: str, **options: Any) -> None:
    """Train a net, as a solver file describes.

    SOLVER is a solver .prototxt file. Ctrl-C stops the run and saves a snapshot, from which --snapshot resumes exactly.
    """
    solver = given_once("solver", solver, solver_flag)
    if options["snapshot"] and options["weights"]:
        raise click.UsageError("Give --snapshot to resume or --weights to fine-tune, not both.")
    if options["cpu"] and options["gpus"] is not None:
        raise click.UsageError("Give --cpu or --gpu, not both.")
    from caffe_cli.training.training import TrainOptions, run

    effects = {"SIGINT": sigint_effect, "SIGHUP": sighup_effect, "SIGTERM": "stop"}
    if signal := run(TrainOptions(solver, effects=effects, **options)):
        click.get_current_context().exit(_SIGNALLED + signal)
