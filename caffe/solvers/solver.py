"""pycaffe's Solver: the training loop."""

import collections
import enum
import functools
import math
import operator
import time
from collections.abc import Callable
from typing import Any, ClassVar

from caffe.net import Net
from caffe.solvers import definition, diagnosis, progress, rates
from caffe.solvers.definition import Definition
from caffe.solvers.log import LOG, log_outputs
from caffe.solvers.nets import make_nets
from caffe.solvers.ranks import Ranks
from caffe.solvers.runs import Runner, Score
from caffe.solvers.snapshots import Snapshots
from caffe.solvers.updater import Updater
from caffe_kernels.rules import Hyperparameters, Rule
from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import CaffeError, StrPath, located
from caffe_prototxt.schema import SolverParameter
from caffe_prototxt.solver_state import State


class Request(enum.Flag):
    """What a signal handler or another thread may ask for. It happens at the end of an iteration."""

    NONE = 0
    SNAPSHOT = enum.auto()
    STOP = enum.auto()


class Solver:
    """Trains `net`, and now and then scores `test_nets`, which share its weights.

    It runs on the current device, whatever `solver_mode` says. `ranks` are the processes that train together,
    and the other options are those of `Net`, such as `precision`.
    """

    type: ClassVar[str]
    rule: ClassVar[Rule]

    def __init__(
        self, solver_file: StrPath | SolverParameter | Definition, *, ranks: Ranks | None = None, **options: Any
    ) -> None:
        given = definition.read_definition(solver_file)
        self.param, self.source, self.ranks = given.param, given.source, ranks or Ranks()
        self.iter = self._current_step = 0
        self.smoothed_loss = math.nan
        self.stopped_early = False
        self.after_iteration: Callable[[], None] = lambda: None
        self._callbacks: list[tuple[Callable[[], None], Callable[[], None]]] = []
        self._requests: collections.deque[Request] = collections.deque()
        self._is_root = self.ranks.rank == 0
        self._has_started = False
        self._last_display = time.perf_counter(), 0  # the time and the iteration
        self._last_snapshot = -1
        self._losses: collections.deque[float] = collections.deque()
        with located(self.source):
            definition.check(self.param)
            self._check()
            self.net, self.test_nets = make_nets(self.param, self.ranks, options)
            self._runner = Runner(self.net)
            self._updater = Updater(self.net, self.rule, self.param.clip_gradients >= 0, ranks)
            hdf5, write_diff = self.param.snapshot_format == SolverParameter.HDF5, self.param.snapshot_diff
            self._snapshots = Snapshots(self.net, self._updater.history, given.snapshot_prefix, hdf5, write_diff)
            if self.param.snapshot and self._is_root:
                self._snapshots.prepare()

    # pycaffe's members

    @property
    def lr(self) -> float:
        """The rate of the next update."""
        with located(self.source):
            definition.check_update(self.param)
        return rates.learning_rate(self.param, self.iter, rates.current_step(self.param, self.iter, self._current_step))

    def step(self, iterations: int) -> None:
        """Afterwards the parameters' diffs hold the last update, as in Caffe."""
        self._losses = collections.deque(maxlen=self.param.average_loss)
        end, self.stopped_early = self.iter + iterations, False
        if iterations > 0:
            self._start()
        while self.iter < end and not self.stopped_early:
            self._iterate(is_last=self.iter == end - 1)

    def solve(self, resume_file: StrPath | None = None) -> None:
        """Train up to max_iter."""
        if self._is_root and self.param.snapshot_after_train:
            self.prepare_snapshots()
        self._log("Solving %s", self.net.name)
        self._log("Learning Rate Policy: %s", self.param.lr_policy)
        if resume_file:
            self.restore(resume_file)
        self.step(self.param.max_iter - self.iter)
        if (self.param.snapshot_after_train or self.stopped_early) and self._last_snapshot != self.iter:
            self.snapshot()
        if self.stopped_early:
            self._log("Optimization stopped early.")
            return
        if self._is_due(self.param.display):
            self._gather_loss(self._runner.forward())
            self._log("Iteration %d, loss = %g", self.iter, self.smoothed_loss)
        if self._is_due(self.param.test_interval):
            self._test()
        self._log("Optimization Done.")

    def apply_update(self) -> None:
        """Update the weights from the diffs as they are, and count an iteration."""
        self._update(observed=True, after_whole_pass=False)

    def snapshot(self) -> None:
        """Write the weights and the solver state. With several ranks, every rank must call this."""
        recorded = self.ranks.gather(progress.record([self.net, *self.test_nets]))
        if self._is_root:
            history = [StoredBlob(blob.cpu_data(), None, legacy=False) for blob in self._updater.history]
            self._snapshots.write(State(self.iter, self._current_step, "", history, recorded))
        self._last_snapshot = self.iter

    def restore(self, state_file: StrPath) -> None:
        """A snapshot that is damaged or does not fit changes nothing."""
        self._log("Restoring previous solver status from %s", state_file)
        state = self._snapshots.read(state_file)
        with located(state_file):
            nets = [self.net, *self.test_nets]
            steps = [] if state.progress is None else progress.restoring_steps(nets, state.progress, self.ranks.rank)
            self._snapshots.load(state)
        for step in steps:
            step()
        if state.progress is None:  # BVLC Caffe wrote the snapshot. Its iteration still tells how much data was read.
            progress.skip_batches(self.net, state.iteration * self.param.iter_size, from_start=True)
        self.iter, self._current_step = state.iteration, state.current_step
        self._last_display, self._last_snapshot = (time.perf_counter(), self.iter), -1

    def add_callback(self, on_start: Callable[[], None], on_gradients_ready: Callable[[], None]) -> None:
        self._callbacks.append((on_start, on_gradients_ready))

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    # Beyond pycaffe

    def request(self, request: Request) -> None:
        self._requests.append(request)

    def prepare_snapshots(self) -> None:
        """Make the snapshots' folder and check that it can be written."""
        with located(self.source):
            self._snapshots.prepare()

    # What subclasses override

    def _check(self) -> None:
        """Refuse parameters that make no sense for this rule."""

    def _adjust(self, numbers: Hyperparameters) -> Hyperparameters:
        """Fill in the hyperparameters that are particular to this rule."""
        return numbers

    # Stepping

    def _start(self) -> None:
        if not self._has_started and self._is_root:  # Scripts set weights between making a solver and stepping it.
            for warning in diagnosis.zero_weights(self.net):
                LOG.warning("%s: %s", self.net.source, warning)
        self._has_started = True
        with located(self.source):
            self._updater.clear_diffs()

    def _iterate(self, is_last: bool) -> None:
        param = self.param
        if self._is_due(param.test_interval) and (self.iter or param.test_initialization):
            self._test()
        for on_start, _ in self._callbacks:
            on_start()
        settings = self.net.settings
        loss = sum(self._runner.forward_backward(settings) for _ in range(param.iter_size)) / param.iter_size
        request = self._gather_loss(loss)
        if self._is_due(param.display) and self._is_root:
            self._display()
        for _, on_gradients_ready in self._callbacks:
            on_gradients_ready()
        self.stopped_early = Request.STOP in request
        is_last = is_last or self.stopped_early
        saves = self._is_due(param.snapshot, ahead=1) or Request.SNAPSHOT in request
        observed = is_last or bool(self._callbacks) or (saves and param.snapshot_diff)
        self._update(observed, after_whole_pass=True)
        if saves:
            self.snapshot()
        if observed and not is_last:
            self._updater.clear_diffs()
        self.after_iteration()

    def _gather_loss(self, own_loss: float) -> Request:
        """Average the ranks' losses into `smoothed_loss`, and return the requests that any rank has received."""
        asked = Request.NONE
        while self._requests:
            asked |= self._requests.popleft()
        fault = "" if math.isfinite(own_loss) else diagnosis.first_not_finite(self.net)
        losses, requests, faults = zip(*self.ranks.gather((own_loss, asked, fault)), strict=True)
        loss = sum(losses) / len(losses)
        if any(faults):
            kind, cause = "NaN" if math.isnan(loss) else "infinite", next(filter(None, faults))
            raise CaffeError(f"{self.net.source}: the loss is {kind} at iteration {self.iter}: {cause}")
        self._losses.append(loss)
        self.smoothed_loss = sum(self._losses) / len(self._losses)
        return functools.reduce(operator.or_, requests)

    def _update(self, observed: bool, after_whole_pass: bool) -> None:
        """Unless user code runs next (`observed`), the update also clears the diffs and saves no old weights."""
        param, rate = self.param, self.lr
        max_norm = param.clip_gradients if self._updater.clips else math.inf
        if self._is_due(param.display):
            self._log("Iteration %d, lr = %g", self.iter, rate)
        numbers = Hyperparameters(
            rate=rate,
            momentum=param.momentum,
            square_decay=0.0,
            delta=param.delta,
            l1=param.weight_decay if param.regularization_type == "L1" else 0.0,
            l2=param.weight_decay if param.regularization_type == "L2" else 0.0,
            clip_gradients=max_norm * self.ranks.size,  # The diffs are the ranks' sum.
            scale=1 / (param.iter_size * self.ranks.size),
            keep=float(observed),
        )
        with located(self.source):
            self._updater.update(self._adjust(numbers), after_whole_pass)
        self._current_step = rates.current_step(param, self.iter, self._current_step)
        self.iter += 1

    def _display(self) -> None:
        then, first = self._last_display
        self._last_display = time.perf_counter(), self.iter
        seconds = self._last_display[0] - then
        pace = f"{(self.iter - first) / (seconds or 1):g} iter/s, {seconds:g}s/{self.param.display} iters"
        for line in diagnosis.magnitudes(self.net) if self.param.debug_info else ():
            LOG.info("    %s", line)
        LOG.info("Iteration %d (%s), loss = %g", self.iter, pace, self.smoothed_loss)
        log_outputs("Train", self._runner.outputs(), self.net.blob_loss_weights)

    def _test(self) -> None:
        for index, (net, batches) in enumerate(zip(self.test_nets, self.param.test_iter, strict=False)):
            LOG.info("Iteration %d, Testing net (#%d)", self.iter, index)
            score = Score(Runner(net))
            for _ in score.batches(batches):
                if any(Request.STOP in request for request in list(self._requests)):
                    progress.skip_batches(net, batches - score.count)  # The resumed run's tests see the usual records.
                    LOG.info("Test interrupted.")
                    break
            else:
                if self.param.test_compute_loss:
                    LOG.info("Test loss: %g", score.loss)
                log_outputs("Test", score.outputs, net.blob_loss_weights)

    def _is_due(self, interval: int, ahead: int = 0) -> bool:
        return interval > 0 and (self.iter + ahead) % interval == 0

    def _log(self, message: str, *arguments: object) -> None:
        if self._is_root:
            LOG.info(message, *arguments, stacklevel=2)
