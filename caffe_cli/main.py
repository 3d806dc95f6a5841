"""The `caffe-py` command."""

import importlib
import os
import pkgutil

import click

from caffe_cli import commands
from caffe_cli.command import Group


@click.group(
    cls=Group,
    commands=[
        getattr(importlib.import_module(f"{commands.__name__}.{module.name}"), module.name)
        for module in pkgutil.iter_modules(commands.__path__)
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda token: token.replace("_", "-"),
        "max_content_width": 100,
    },
)
@click.version_option(package_name="caffe-py", message="caffe-py %(version)s")
def main() -> None:
    """Run, train, check and time Caffe nets and layers, on the CPU or a GPU.

    `caffe-py COMMAND --help` gives a command's options and examples.
    """
    # OpenBLAS's idle threads would spin for 2²⁸ cycles, on the cores that the kernels are being timed on.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
