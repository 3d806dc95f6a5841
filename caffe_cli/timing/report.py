"""The JSON report of `time`, from which all other formats are made. Scripts rely on its keys."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from caffe import Net
from caffe_cli.devices import hardware
from caffe_cli.devices.ceilings import ceilings_for
from caffe_cli.nets.model import Model
from caffe_cli.options import Request
from caffe_cli.reports.output import SCHEMA, Document, step_ms
from caffe_cli.timing.measuring import Timing
from caffe_cli.timing.notes import model_notes, run_notes
from caffe_cli.timing.rows import TO_GPU, TO_HOST, Row
from caffe_cli.timing.samples import summary
from caffe_cli.timing.streams import Load
from caffe_core import current_device
from caffe_prototxt.schema import Phase

_LINK_CEILINGS = {TO_GPU: "to_gpu_bytes_per_second", TO_HOST: "to_host_bytes_per_second"}


def time_document(
    model: Model,
    net: Net,
    timing: Timing,
    request: Request,
    load_ms: float,
    input_files: Sequence[str] = (),
    load: Load | None = None,
) -> Document:
    """With a `load`, the totals and the throughput are those under it."""
    ceilings = ceilings_for(net.settings)
    steps, transfers = list(map(_step, timing.rows)), list(map(_step, timing.transfers))
    rows_ms, total_ms = sum(map(step_ms, steps)), float(np.median(timing.total))
    for step in steps:
        step["share"] = step_ms(step) / (rows_ms or 1)
    for step in steps + transfers:
        step |= rates(step, ceilings)
    macs, backward_macs = (sum(step[key] for step in steps) for key in ("macs", "backward_macs"))
    batch_size = next((blob.shape[0] for blob in net.blobs.values() if blob.shape), 1)
    document = common_fields(request) | {
        "model": model.source,
        "name": model.definition.name,
        "phase": Phase.Name(model.definition.state.phase),
        "batch_size": batch_size,
        "fuse": net.settings.fuse,
        "cold_cache": timing.cold,
        "streams": None,
        "inputs": list(input_files),
        "synthetic_data": [] if input_files else model.synthetic,
        "blobs": {name: blob.shape for name, blob in net.blobs.items()},
        "first_run_ms": timing.compile_ms + timing.first_pass_ms,
        "setup_ms": {
            "load": load_ms,
            "compile": timing.compile_ms,
            "first_pass": timing.first_pass_ms,
            "warm_up": timing.warm_up_ms,
        },
        **_totals(timing),
        "waiting_share": timing.disturbances.waiting_share,
        "reference_ms": summary(timing.disturbances.reference),
        "rows_ms": rows_ms,
        "inputs_to_gpu_ms": _all_transfers(timing, TO_GPU),
        "outputs_to_host_ms": _all_transfers(timing, TO_HOST),
        "images_per_second": batch_size / total_ms * 1e3,
        "macs": macs,
        "backward_macs": backward_macs,
        "flops_per_second": 2 * (macs + backward_macs) / total_ms * 1e3,
        "memory": _memory(net, timing),
        "ceilings": ceilings,
        "types": _by_type(steps),
        "steps": steps,
        "transfers": transfers,
    }
    if load:
        document |= _totals(Timing(forward=load.forward, backward=load.backward)) | {
            "streams": load.streams,
            "images_per_second": batch_size * load.passes_per_second,
            "flops_per_second": 2 * (macs + backward_macs) * load.passes_per_second,
            "memory": _memory(net, timing, load.streams),
        }
    return document | {"notes": model_notes(model, request) | run_notes(document, timing)}


def _totals(timing: Timing) -> Document:
    passes = {"forward_ms": timing.forward, "backward_ms": timing.backward, "total_ms": timing.total}
    return {key: summary(samples) for key, samples in passes.items()} | {"settled": timing.settled}


def rates(step: Document, ceilings: Document | None) -> Document:
    """A step's roofline figures, for forward and backward together. Its bound is the resource it needs longest."""
    seconds = step_ms(step) / 1e3
    flops, traffic = 2 * (step["macs"] + step["backward_macs"]), step["bytes"] + step["backward_bytes"]
    bound = of_ceiling = None
    if step["kernel"] == "host":
        bound = "host"
    elif ceilings and seconds:
        least_seconds = {
            "compute": flops / ceilings["flops_per_second"],
            "memory": traffic / ceilings["memory_bytes_per_second"],
            "launch": step["launches"] * ceilings["launch_ms"] / 1e3 + ceilings["timer_ms"] / 1e3,
        }
        if link := _LINK_CEILINGS.get(step["kernel"]):
            least_seconds = {"link": traffic / ceilings[link]}
        bound = max(least_seconds, key=least_seconds.__getitem__)
        of_ceiling = least_seconds[bound] / seconds
    return {
        "flops_per_second": flops / seconds if seconds else None,
        "bytes_per_second": traffic / seconds if seconds else None,
        "bound": bound,
        "of_ceiling": of_ceiling,
    }


def common_fields(request: Request) -> Document:
    """The fields that the reports of `time` and `test-layer` both start with."""
    device = current_device()
    return {
        "schema": SCHEMA,
        "device": hardware.device_facts(device),
        "precision": request.precision,
        "seed": request.seed,
        "versions": hardware.library_versions() | (hardware.cuda_versions() if device.is_gpu else {}),
    }


def _step(row: Row) -> Document:
    facts = {key: value for key, value in vars(row).items() if key not in ("forward", "backward")}
    forward, backward = (np.round(samples, 6).tolist() for samples in (row.forward, row.backward))  # to nanoseconds
    return facts | {"forward_ms": summary(forward), "backward_ms": summary(backward)}


def _all_transfers(timing: Timing, kernel: str) -> Document | None:
    rounds = zip(*(row.forward for row in timing.transfers if row.kernel == kernel), strict=True)
    return summary([sum(times) for times in rounds] or [0.0]) if current_device().is_gpu else None


def _by_type(steps: Sequence[Document]) -> list[Document]:
    """A fused step counts under its first layer, and a copy under None."""
    totals: dict[str | None, Counter[str]] = {}
    for step in steps:
        times = {key: step[key]["median"] for key in ("forward_ms", "backward_ms") if step[key]}
        total = totals.setdefault(next(iter(step["types"]), None), Counter(steps=0, forward_ms=0, backward_ms=0))
        total.update(times | {"steps": 1, "share": step["share"], "macs": step["macs"]})
    return sorted(({"type": name, **total} for name, total in totals.items()), key=lambda total: -total["share"])


def _memory(net: Net, timing: Timing, copies: int = 1) -> Document:
    layers = [node.layer for node in net.graph.nodes]
    device = net.settings.device
    weights = {blob for layer in layers for blob in layer.blobs if blob.memory["data"].head_device == device}
    learned = {blob for layer in layers for index, blob in enumerate(layer.blobs) if layer.learns(index)}
    parameter_bytes = copies * sum(blob.nbytes for blob in (*weights, *learned))
    buffer_bytes = copies * timing.buffer_bytes
    return {
        "peak_bytes": parameter_bytes + buffer_bytes,
        "parameter_bytes": parameter_bytes,
        "buffer_bytes": buffer_bytes,
        "process_peak_bytes": hardware.process_peak_bytes(),
    }
