"""The `caffe-py` command."""

import os

import click

from caffe_cli.commands.device_query import device_query
from caffe_cli.commands.test_layer import test_layer
from caffe_cli.commands.time import time


@click.group(
    commands=[time, test_layer, device_query],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda token: token.replace("_", "-"),
        "max_content_width": 100,
    },
)
@click.version_option(package_name="caffe-py", message="caffe-py %(version)s")
def main() -> None:
    """Run, check and time Caffe's layers and nets, on the CPU or a GPU."""
    # OpenBLAS's idle threads would spin for 2²⁸ cycles, on the cores that the kernels are being timed on.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
