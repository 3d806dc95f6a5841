"""One `train` command, from its options to the processes that carry it out."""

import functools
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import caffe
from caffe.solvers import get_solver
from caffe.solvers.definition import Definition, read_definition
from caffe.solvers.log import LOG
from caffe.solvers.ranks import MpiRanks, Ranks
from caffe_cli.training.display import log_shown, progress_bar
from caffe_cli.training.overrides import override
from caffe_cli.training.processes import spawned
from caffe_cli.training.signals import obeying
from caffe_core import cuda
from caffe_core.cores import default_threads
from caffe_prototxt.errors import CaffeError, require
from caffe_prototxt.schema import SolverParameter


@dataclass(frozen=True)
class Job:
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
    effects: Mapping[str, str]  # by the signals' names


def run(job: Job) -> int | None:
    """Returns the number of the signal that stopped it, if one did."""
    definition = _definition(job)
    if MpiRanks.launched() > 1:
        with MpiRanks() as ranks:
            return _train(job, definition, _gpus(job, definition.param, every=True), ranks)
    gpus = _gpus(job, definition.param, every=False)
    if len(gpus) < 2:
        return _train(job, definition, gpus, None)
    with spawned(len(gpus), functools.partial(_join, job, gpus)) as local_ranks:
        return _train(job, definition, gpus, local_ranks)


def _join(job: Job, gpus: Sequence[int], ranks: Ranks) -> None:
    _train(job, _definition(job), gpus, ranks)


def _train(job: Job, definition: Definition, gpus: Sequence[int], ranks: Ranks | None) -> int | None:
    """What each process does."""
    is_root = not (ranks and ranks.rank)
    _take_devices(gpus, job.threads, ranks or Ranks())
    with log_shown(job.log_dir if is_root else None):
        if is_root:
            where = f"GPUs {', '.join(map(str, gpus))}" if gpus else "the CPU"
            LOG.info("Using %s%s", where, f", in {ranks.size} processes" if ranks else "")
        solver = get_solver(definition, ranks=ranks, precision=job.precision, debug=job.debug)
        if is_root:  # A signal may ask for a snapshot, whatever the solver says.
            solver.prepare_snapshots()
        if job.snapshot:
            solver.restore(job.snapshot)
        with obeying(solver, job.effects) as stops, progress_bar(solver.iter, solver.param.max_iter, is_root) as show:
            solver.after_iteration = lambda: show(solver.iter, solver.smoothed_loss)
            solver.solve()
    return stops[0] if stops and solver.stopped_early else None


def _definition(job: Job) -> Definition:
    definition = read_definition(job.solver)
    param = definition.param
    override(param, job.settings)
    if job.level is not None:
        param.train_state.level = job.level
    param.train_state.stage.extend(job.stages)
    if job.snapshot or job.weights:
        param.weights[:] = [job.weights] if job.weights else []
    return definition


def _gpus(job: Job, param: SolverParameter, every: bool) -> Sequence[int]:
    """As in Caffe, a solver that leaves solver_mode out runs on the CPU. `every` is the default among the GPUs."""
    if job.gpus is not None:
        require(len(set(job.gpus)) == len(job.gpus), "--gpu names a GPU twice")
        for gpu in job.gpus:
            cuda.require_gpu(gpu)
        return job.gpus or range(cuda.gpu_count())
    if job.cpu or not param.HasField("solver_mode") or param.solver_mode == SolverParameter.CPU:
        return []
    try:
        count = cuda.gpu_count()
    except CaffeError as error:
        raise CaffeError(
            f"{job.solver} says solver_mode: GPU; pass --cpu to train on the CPU. There is {error}"
        ) from None
    return range(count) if every else [param.device_id]


def _take_devices(gpus: Sequence[int], threads: int | None, ranks: Ranks) -> None:
    """The ranks on one machine take its GPUs in turn, and divide the cores that they have in common."""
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
