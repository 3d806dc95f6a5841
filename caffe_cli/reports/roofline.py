"""A step's achieved rates, what bounds it, and how near it comes to that bound."""

from caffe_cli.reports.output import Document
from caffe_cli.timing.rows import TO_GPU, TO_HOST

_LINKS = {TO_GPU: "to_gpu_bytes_per_second", TO_HOST: "to_host_bytes_per_second"}


def median(summary: Document | None) -> float:
    return summary["median"] if summary else 0.0


def step_ms(step: Document) -> float:
    return median(step["forward_ms"]) + median(step["backward_ms"])


def rates(step: Document, ceilings: Document | None) -> Document:
    """Over both directions. The bound is whatever would take longest if each ran at its ceiling."""
    seconds, bound, of_ceiling = step_ms(step) / 1e3, None, None
    flops, traffic = 2 * (step["macs"] + step["backward_macs"]), step["bytes"] + step["backward_bytes"]
    if step["kernel"] == "host":
        bound = "host"
    elif ceilings and seconds:
        floors = {
            "compute": flops / ceilings["flops_per_second"],
            "memory": traffic / ceilings["memory_bytes_per_second"],
            "launch": step["launches"] * ceilings["launch_ms"] / 1e3 + ceilings["timer_ms"] / 1e3,
        }
        if link := _LINKS.get(step["kernel"]):
            floors = {"link": traffic / ceilings[link]}
        bound = max(floors, key=floors.__getitem__)
        of_ceiling = floors[bound] / seconds
    return {
        "flops_per_second": flops / seconds if seconds else None,
        "bytes_per_second": traffic / seconds if seconds else None,
        "bound": bound,
        "of_ceiling": of_ceiling,
    }
