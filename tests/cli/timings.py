"""Made-up reports of `time`, with the noise of a shared machine."""

import json

import numpy as np

from caffe_cli.timing.samples import summary

ROW_MS = {f"layer{index}": ms for index, ms in enumerate(np.geomspace(0.2, 3, 24))}


def wandering(rng, count, deviation, memory=0.95):
    """Factors around 1, each close to the last."""
    values = [rng.normal(0, deviation)]
    for step in rng.normal(0, deviation * (1 - memory**2) ** 0.5, count - 1):
        values.append(memory * values[-1] + step)
    return np.exp(values)


def timing(row_ms=ROW_MS, seed=0, pace=1.0, noise=1.0, kernels=(), count=120, **more):
    """A row's name is its layers, with + between them. `pace` slows the whole run.

    Within it the machine wanders by 8%. Each row is off by 1.5% for the whole run, and by 3% in each sample, and
    one sample in thirty is interrupted.
    """
    rng = np.random.default_rng(seed)
    machine = pace * wandering(rng, count, 0.08 * noise)
    usual = {name: ms * np.exp(rng.normal(0, 0.015 * noise)) for name, ms in row_ms.items()}

    def samples(ms):
        interruptions = 1 + noise * (rng.random(count) < 1 / 30) * rng.exponential(1, count)
        return ms * machine * np.exp(rng.normal(0, 0.03 * noise, count)) * interruptions

    steps = [
        {
            "layers": name.split("+"),
            "kernel": dict(kernels).get(name, "direct"),
            "forward_ms": summary(samples(ms).tolist()),
            "backward_ms": None,
        }
        for name, ms in usual.items()
    ]
    total = summary(samples(sum(usual.values())).tolist())
    conditions = {"device": {"kind": "cpu", "name": "A CPU", "threads": 2}, "precision": "fp32", "phase": "TEST"}
    times = {"forward_ms": total, "backward_ms": None, "total_ms": total, "steps": steps}
    return {"schema": 1, "blobs": {"data": [1, 3]}} | conditions | times | more


def saved(folder, **reports):
    for name, report in reports.items():
        (folder / f"{name}.json").write_text(json.dumps(report))
    return [folder / f"{name}.json" for name in reports]
