import click

from caffe_cli.command import Command
from caffe_cli.options import json_option, option, parse_gpus
from caffe_cli.reports.output import SCHEMA, check_destination, publish
from caffe_cli.terminal import progress_shown
from caffe_prototxt.errors import CaffeError

_EXAMPLES = """\b
Examples:
  caffe-py device-query
  caffe-py device-query --gpu 0 --measure
"""


@click.command("device-query", cls=Command, epilog=_EXAMPLES)
@option("--gpu", "chosen", type=parse_gpus, metavar="ID", help="Describe only this GPU, a list such as 0,1, or all.")
@option("--measure", is_flag=True, help="Measure peak compute and bandwidth, and save them for `time` to compare with.")
@json_option
def device_query(chosen: list[int] | None, measure: bool, json_path: str | None) -> None:
    """Describe the CPU, the GPUs and the libraries in use."""
    check_destination(json_path)
    from caffe_cli.devices import ceilings, hardware
    from caffe_cli.devices.view import draw_devices
    from caffe_cli.timing.measuring import launch_overheads
    from caffe_core import CPU, Device, cuda

    gpus, problem, versions = [], None, hardware.library_versions()
    try:
        gpus = [hardware.gpu_facts(gpu) for gpu in chosen or range(cuda.gpu_count())]
        versions |= hardware.cuda_versions()
    except CaffeError as error:
        if chosen is not None:
            raise
        problem = str(error)
    devices = {"cpu": CPU} if chosen is None else {}
    devices |= {f"gpu {gpu['device_id']}": Device(gpu["device_id"]) for gpu in gpus}
    with progress_shown():
        found = {
            name: ceilings.measure_ceilings(device, launch_overheads) if measure else ceilings.saved_ceilings(device)
            for name, device in devices.items()
        }
    report = {"schema": SCHEMA, "cpu": hardware.cpu_facts(), "gpus": gpus, "gpu_problem": problem, "versions": versions}
    publish(report | {"ceilings": found}, draw_devices, json_path)
