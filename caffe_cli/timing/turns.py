"""--against: sampling two nets in turns, so that the machine's changes of speed reach both alike."""

import dataclasses
import gc
import math
import statistics
import time
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import caffe
from caffe_cli.nets.model import configured, select_device
from caffe_cli.options import Request
from caffe_cli.reports.output import Document
from caffe_cli.timing.measuring import FEWEST_ITERATIONS, TARGET_MARGIN, Runner, Timing
from caffe_cli.timing.options import TimeOptions
from caffe_cli.timing.report import time_document
from caffe_cli.timing.rows import Row
from caffe_cli.timing.samples import FEWEST_BUILDS, Z_95, paired_change
from caffe_cli.timing.sweep import net_for, seconds_of, timed_model
from caffe_core import CPU, Timer, get_threads
from caffe_core.progress import report_progress
from caffe_prototxt.errors import located

_SPELLS = 16  # The sampling time is cut into this many, between which the nets are built anew.
_MOST_ROUNDS = 4000
_WARM_UP = 0.003  # seconds before each turn, in which the caches refill and the other net's threads stop spinning
_LONG_PASS_MS = 30
_TURN_MS, _LONGEST_TURN = 3, 20  # A turn times this long's worth of passes, but no more than this many.
_OVERTIME = 2  # Unless --max-seconds is given, a gate that is still open to doubt gets this many times as long.
_CLEAR = 2  # A ratio this many margins from the limit of --fail-above needs no more samples.


class Turns(NamedTuple):
    """Two reports of `time`, whose samples at the same index were taken one after the other."""

    a: Document
    b: Document
    builds: int


class _Side:
    """One of the two runs. Its samples outlast each build of its net."""

    def __init__(self, request: Request, options: TimeOptions, folder: Path) -> None:
        self.request, self.options, self.timing = request, options, Timing(options.cold_cache)
        self.model = timed_model(request, options, folder)
        self.pass_ms = math.inf  # the shortest so far
        self._rows: dict[Hashable, Row] = {}

    @property
    def is_slow(self) -> bool:
        """Whether a pass hardly feels what ran before it, or the rows' timers. One pass then makes a whole turn."""
        return self.pass_ms >= _LONG_PASS_MS and self.request.gpu is None and not self.options.cold_cache

    def build(self) -> None:
        select_device(self.request)
        caffe.set_random_seed(self.request.seed)
        self.net = net_for(self.model, self.request, self.options)
        with located(self.model.source):
            runner = self.runner = Runner(self.net, self.options.cold_cache)
            runner.compile()
            runner.first_run()
            with runner.device.active():
                if runner.device.is_gpu:
                    runner.warm_up(0)
                self.pass_ms = min(self.pass_ms, sum(timer.milliseconds() for timer in runner.profile()))
        runner.rows = self._rows

    def take_turn(self, passes: int | None, with_rows: bool) -> None:
        """Add one sample: the median of these passes, or with None the very pass that times the rows."""
        runner = self.runner
        select_device(self.request)
        with located(self.model.source), runner.device.active():
            if self.pass_ms < _LONG_PASS_MS:
                runner.repeat(_WARM_UP)
            if runner.device.is_gpu:  # The timed passes queue behind this one, and so do not wait for Python.
                runner.iterate()
            timers = [runner.iterate() for _ in range(passes)] if passes else [runner.profile()]
            forward, backward = (statistics.median(map(Timer.milliseconds, each)) for each in zip(*timers, strict=True))
            if passes and with_rows:
                runner.profile()
        self.timing.forward.append(forward)
        self.timing.backward += [backward] * runner.has_backward
        self.pass_ms = min(self.pass_ms, forward + backward)

    def report(self) -> Document:
        select_device(self.request)
        self.timing.rows = list(self._rows.values())
        return time_document(self.model, self.net, self.timing, self.request, 0)


def time_in_turns(runs: Sequence[tuple[Request, TimeOptions]], fail_above: float | None) -> Turns:
    """The first run's options say for how long."""
    runs = [(dataclasses.replace(request, threads=request.threads or get_threads()), each) for request, each in runs]
    requests = (request for request, _ in runs)
    with configured(max(requests, key=lambda request: request.gpu is not None)) as folder:
        for name in "ab":
            (folder / name).mkdir()
        a, b = (_Side(*run, folder / name) for run, name in zip(runs, "ab", strict=True))
        builds = _sample(a, b, a.options, fail_above)
        return Turns(a.report(), b.report(), builds)


def _sample(a: _Side, b: _Side, options: TimeOptions, fail_above: float | None) -> int:
    """Returns the number of builds.

    Two builds of one net differ in speed with where their memory lies. So both nets are built anew every so often,
    as long as that takes at most half as long as the sampling.
    """
    iterations, seconds = options.iterations, 2 * seconds_of(options)
    longest = seconds * (_OVERTIME if fail_above is not None and options.max_seconds is None else 1)
    done, most = a.timing.forward, iterations or _MOST_ROUNDS
    a.build()
    b.build()
    builds, building, sampling = 1, 0.0, 0.0
    while True:
        goal = min(len(done) + 2 * math.ceil(most / 2 / (FEWEST_BUILDS if iterations else _SPELLS)), most)
        with Timer(CPU) as timer:
            _take_turns(a, b, goal, math.inf if iterations else seconds / _SPELLS)
        sampling += timer.seconds()
        margins = _CLEAR if sampling < seconds else 1
        may_stop = builds >= FEWEST_BUILDS or sampling >= seconds
        is_enough = sampling >= longest or (may_stop and _is_known(a, b, builds, fail_above, margins))
        if len(done) == most or (not iterations and len(done) >= FEWEST_ITERATIONS and is_enough):
            return builds
        if building <= sampling / 2:
            with Timer(CPU) as timer:
                _rebuild(*((b, a) if builds % 2 else (a, b)))  # Each may now get the memory that the other had.
            builds, building = builds + 1, building + timer.seconds()


def _rebuild(*sides: _Side) -> None:
    for side in sides:
        del side.net, side.runner
    gc.collect()
    for side in sides:
        side.build()


def _take_turns(a: _Side, b: _Side, goal: int, seconds: float) -> None:
    """Rounds in the order AB, BA, AB, until there are `goal` or the time is up."""
    end = time.perf_counter() + seconds
    while (done := len(a.timing.forward)) < goal:
        report_progress(f"Timing both nets, round {done + 1}")
        passes: int | None = min(math.ceil(_TURN_MS / max(a.pass_ms, b.pass_ms, 1e-3)), _LONGEST_TURN)
        with_rows = done < 4 or done % 8 < 2  # The totals need the samples more.
        passes = None if a.is_slow and b.is_slow else passes
        for side in (b, a) if done % 2 else (a, b):
            side.take_turn(passes, with_rows)
        if done % 2 and time.perf_counter() >= end:
            return


def _is_known(a: _Side, b: _Side, builds: int, fail_above: float | None, margins: float) -> bool:
    """Whether every total's ratio is this many margins from the limit or, without a limit, known to ±1%."""
    pairs = [(a.timing.forward, b.timing.forward), (a.timing.backward, b.timing.backward)]
    changes = [paired_change(first, second, builds) for first, second in pairs if first and second]
    if fail_above is None:
        return all(Z_95 * change.error <= TARGET_MARGIN for change in changes)
    return all(margins * Z_95 * change.error <= abs(change.log - math.log1p(fail_above / 100)) for change in changes)
