"""The command line: commands, the measuring and checking behind them, and their reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caffe_cli.timing.of_net import time_net

__all__ = ["time_net"]


def __getattr__(name: str) -> Any:
    """`time_net` is loaded on first use, since --help must not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'caffe_cli' has no attribute '{name}'")
    from caffe_cli.timing.of_net import time_net

    return time_net
