"""The `train` command: choosing the devices, starting a process for each GPU, and running the solver."""

import functools
import os
import platform
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import caffe
from caffe.solvers import get_solver
from caffe.solvers.definition import Definition, read_definition
from caffe.solvers.log import LOG
from caffe.solvers.ranks import MpiRanks, Ranks
from caffe.solvers.solver import Request, Solver
from caffe_cli.training.display import log_shown, progress_bar
from caffe_cli.training.overrides import override
from caffe_cli.training.processes import spawned
from caffe_core import cuda
from caffe_core.cores import default_threads
from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.schema import SolverParameter


@dataclass(frozen=True)
class TrainOptions:
    solver: str
    settings: Sequence[str]
    snapshot: str | None
    weights: str | None
    level: int | None
    stages: Sequence[str]
    gpus: Sequence[int] | None  # empty for all
    cpu: bool
    precision: str
    threads: int | None
    debug: bool
    log_dir: str | None
    effects: Mapping[str, str]  # "stop", "snapshot" or "none", by the signal's name


def run(options: TrainOptions) -> int | None:
    """Returns the number of the signal that stopped it, if one did."""
    definition = _definition(options)
    if MpiRanks.launched() > 1:
        with MpiRanks() as ranks:
            return _train(options, definition, _gpus(options, definition.param, every=True), ranks)
    gpus = _gpus(options, definition.param, every=False)
    if len(gpus) < 2:
        return _train(options, definition, gpus, None)
    with spawned(len(gpus), functools.partial(_run_other_rank, options, gpus)) as local_ranks:
        return _train(options, definition, gpus, local_ranks)


def _run_other_rank(options: TrainOptions, gpus: Sequence[int], ranks: Ranks) -> None:
    _train(options, _definition(options), gpus, ranks)


def _train(options: TrainOptions, definition: Definition, gpus: Sequence[int], ranks: Ranks | None) -> int | None:
    """What each process does."""
    is_root = not (ranks and ranks.rank)
    _take_devices(gpus, options.threads, ranks or Ranks())
    with log_shown(options.log_dir if is_root else None):
        if is_root:
            where = f"GPUs {', '.join(map(str, gpus))}" if gpus else "the CPU"
            LOG.info("Using %s%s", where, f", in {ranks.size} processes" if ranks else "")
        solver = get_solver(definition, ranks=ranks, precision=options.precision, debug=options.debug)
        if is_root:  # A signal may ask for a snapshot, whatever the solver says.
            solver.prepare_snapshots()
        if options.snapshot:
            solver.restore(options.snapshot)
        bar = progress_bar(solver.iter, solver.param.max_iter, is_root)
        with _signals_handled(solver, options.effects) as stops, bar as show:
            solver.after_iteration = lambda: show(solver.iter, solver.smoothed_loss)
            solver.solve()
    return stops[0] if stops and solver.stopped_early else None


@contextmanager
def _signals_handled(solver: Solver, effects: Mapping[str, str]) -> Iterator[list[int]]:
    """Pass signals on to the solver. Yields a list that collects the numbers of those that asked it to stop."""
    stops: list[int] = []

    def handle(number: int, frame: object) -> None:
        request = Request[effects[signal.Signals(number).name].upper()]
        if request is Request.STOP:
            stops.append(number)
        solver.request(request)

    with ExitStack() as stack:
        for number in (each for each in signal.Signals if each.name in effects):
            stack.callback(signal.signal, number, signal.signal(number, handle))
        yield stops


def _definition(options: TrainOptions) -> Definition:
    definition = read_definition(options.solver)
    param = definition.param
    override(param, options.settings)
    if options.level is not None:
        param.train_state.level = options.level
    param.train_state.stage.extend(options.stages)
    if options.snapshot or options.weights:
        param.weights[:] = [options.weights] if options.weights else []
    return definition


def _gpus(options: TrainOptions, param: SolverParameter, every: bool) -> Sequence[int]:
    """The GPUs to use. As in Caffe, none if solver_mode is unset. With `every`, mode GPU means all, not device_id."""
    if options.gpus is not None:
        require(len(set(options.gpus)) == len(options.gpus), "--gpu names a GPU twice")
        for gpu in options.gpus:
            cuda.require_gpu(gpu)
        return options.gpus or range(cuda.gpu_count())
    if options.cpu or not param.HasField("solver_mode") or param.solver_mode == SolverParameter.CPU:
        return []
    try:
        count = cuda.gpu_count()
    except CaffeError as error:
        advice = "pass --cpu to train on the CPU"
        raise CaffeError(f"{options.solver} says solver_mode: GPU; {advice}. There is {error}") from None
    return range(count) if every else [param.device_id]


def _take_devices(gpus: Sequence[int], threads: int | None, ranks: Ranks) -> None:
    """Assign a machine's GPUs to its ranks round-robin, and divide the cores among ranks that share them."""
    own = platform.node(), os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    places = ranks.gather(own)
    if threads or places.count(own) > 1:
        caffe.set_threads(threads or max(default_threads() // places.count(own), 1))
    if gpus:
        earlier = sum(machine == own[0] for machine, _ in places[: ranks.rank])
        caffe.set_device(gpus[earlier % len(gpus)])
        caffe.set_mode_gpu()
    else:
        caffe.set_mode_cpu()
