"""Timing several implementations (contenders) of the same work in alternating rounds, so that all see equal noise."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.bvlc import BvlcCaffe, Refused
from benchmarks.pycaffe_work import Sampler, Times, medians, sample_for, wait_for_idle_threads
from caffe import Net
from caffe_prototxt.schema import NetParameter

OURS, CAFFE = "caffe-py", "BVLC Caffe"
ROUNDS = 3

Contender = Callable[[float], Times]  # samples for about the given seconds, and returns the medians


@dataclass
class Result:
    name: str
    ms: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    error: str = ""

    @property
    def speed_up(self) -> float | None:
        return min(self.peers.values()) / self.ms if self.peers and self.ms else None


@dataclass
class Bench:
    folder: Path  # for files that last as long as the run
    gpu: int | None = None
    seconds: float = 0.01  # for each contender in each round
    caffe: BvlcCaffe | None = None
    torch: bool = False

    def contender(self, sample: Sampler) -> Contender:
        """Make a sampler a contender. Its first sample, which compiles and allocates, is taken here and dropped."""

        def run_round(seconds: float) -> Times:
            times = sample_for(sample, seconds)
            if self.gpu is None:
                wait_for_idle_threads()
            return times

        sample()
        return run_round

    def in_caffe(self, work: Callable[..., Sampler], *arguments: object) -> dict[str, Contender]:
        """BVLC Caffe as a contender, or no contender if it is not installed or refuses the work."""
        with suppress(Refused):
            if self.caffe:
                self.caffe.ask(work.__name__, *arguments)
                return {CAFFE: functools.partial(self.caffe.ask, "sample")}
        return {}

    def in_both(self, work: Callable[..., Sampler], *arguments: object) -> dict[str, Contender]:
        return self.in_caffe(work, *arguments) | {OURS: self.contender(work(*arguments))}

    def measure(self, contenders: Mapping[str, Contender], parts: Iterable[str] = ("",)) -> list[Result]:
        """A result for each part of the work."""
        rounds = [{name: contender(self.seconds) for name, contender in contenders.items()} for _ in range(ROUNDS)]
        peers = {name: medians(each[name] for each in rounds) for name in contenders}
        ours = peers.pop(OURS)
        return [
            Result(part, ms, {name: times[index] for name, times in peers.items() if index < len(times)})
            for index, (part, ms) in enumerate(zip(parts, ours, strict=False))
        ]

    def written(self, definition: NetParameter | str) -> str:
        (path := self.folder / "net.prototxt").write_text(str(definition))
        return str(path)

    def saved(self, definition: NetParameter, net: Net, diffs: Sequence[str] = ()) -> str:
        """The stem of the files from which `pycaffe_work` makes the same net, with the same values."""
        stem = self.written(definition).removesuffix(".prototxt")
        net.save(stem + ".caffemodel")
        arrays = {name: net.blobs[name].cpu_data() for name in net.inputs}
        np.savez(stem + ".npz", **arrays, **{f"{name} diff": net.blobs[name].cpu_diff() for name in diffs})
        return stem


Benchmark = Callable[[Bench], list[Result]]
