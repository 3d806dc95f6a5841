"""What signals do to a run."""

import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from caffe.solvers.solver import Request, Solver

_REQUESTS = {"stop": Request.STOP, "snapshot": Request.SNAPSHOT, "none": Request.NONE}


@contextmanager
def obeying(solver: Solver, effects: Mapping[str, str]) -> Iterator[list[int]]:
    """`effects` goes by the signals' names. Gives the signals that have asked for a stop."""
    stops: list[int] = []

    def handle(number: int, frame: object) -> None:
        request = _REQUESTS[effects[signal.Signals(number).name]]
        if request is Request.STOP:
            stops.append(number)
        solver.request(request)

    with ExitStack() as stack:
        for number in (each for each in signal.Signals if each.name in effects):
            stack.callback(signal.signal, number, signal.signal(number, handle))
        yield stops
