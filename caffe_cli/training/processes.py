"""One process for each of a machine's GPUs, without MPI."""

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from caffe.solvers.ranks import Ranks, T
from caffe_prototxt.errors import CaffeError

_EXIT_TIMEOUT = 5  # seconds that the other processes get to finish after rank 0


class PipedRanks(Ranks):
    """Rank 0 has a pipe to each of the others. A rank that fails sends its error in place of its value."""

    def __init__(self, rank: int, size: int, pipes: Sequence[Connection]) -> None:
        self.rank, self.size, self.pipes = rank, size, pipes

    def gather(self, own: T) -> list[T]:
        try:
            if self.rank:
                self.pipes[0].send(own)
                return self.pipes[0].recv()
            values = [own, *(pipe.recv() for pipe in self.pipes)]
            for rank, value in enumerate(values):
                if isinstance(value, CaffeError):
                    raise CaffeError(f"rank {rank}: {value}")
            for pipe in self.pipes:
                pipe.send(values)
            return values
        except (EOFError, OSError):
            raise CaffeError("one of the training processes has died") from None


@contextlib.contextmanager
def spawned(size: int, work: Callable[[Ranks], Any]) -> Iterator[Ranks]:
    """This process is rank 0, and each of the others does `work`."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    pipes, processes = [], []
    try:
        for rank in range(1, size):
            near, far = context.Pipe()
            process = context.Process(target=_serve, args=(work, PipedRanks(rank, size, [far])))
            process.start()
            far.close()
            pipes.append(near)
            processes.append(process)
        yield PipedRanks(0, size, pipes)
    finally:
        for pipe in pipes:
            pipe.close()
        for process in processes:
            process.join(_EXIT_TIMEOUT)
            process.kill()


def _serve(work: Callable[[Ranks], Any], ranks: PipedRanks) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Until training starts, only rank 0 handles Ctrl-C.
    try:
        work(ranks)
    except CaffeError as error:
        with contextlib.suppress(OSError):
            ranks.pipes[0].send(error)
