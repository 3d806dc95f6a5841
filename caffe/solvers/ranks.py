"""The processes that train one net together, each on its own share of the data."""

import os
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from caffe_core import Array, cuda
from caffe_core.device import device_of
from caffe_prototxt.errors import CaffeError, DeviceError

T = TypeVar("T")

_FAILED = 2  # the exit status of a rank that raised an error
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI's, and MPICH's


class Ranks:
    """One process alone. A subclass connects several by defining `gather`."""

    rank, size = 0, 1
    _nccl: Any = None

    def gather(self, own: T) -> list[T]:
        """Each rank's value, on every rank."""
        return [own]

    def all_reduce(self, arrays: Sequence[Array]) -> None:
        """Replace each flat array by its sum over the ranks. On GPUs the work is only queued."""
        if device_of(arrays[0]).is_gpu:
            self._all_reduce_with_nccl(arrays)
            return
        sums = self._sum(np.concatenate(arrays))
        ends = np.cumsum([array.size for array in arrays])
        for array, total in zip(arrays, np.split(sums, ends[:-1]), strict=True):
            array[...] = total

    def _sum(self, array: Array) -> Array:
        return sum(self.gather(array))

    def _all_reduce_with_nccl(self, arrays: Sequence[Array]) -> None:
        try:
            from cupy.cuda import nccl

            unique_id = None if self._nccl else nccl.get_unique_id()
        except (ImportError, AttributeError, RuntimeError) as error:
            raise CaffeError("several GPUs need NCCL; install nvidia-nccl-cu12 or nvidia-nccl-cu13") from error
        kind = nccl.NCCL_FLOAT64 if arrays[0].dtype == np.float64 else nccl.NCCL_FLOAT32
        stream = cuda.cupy().cuda.get_current_stream().ptr
        try:
            self._nccl = self._nccl or nccl.NcclCommunicator(self.size, self.gather(unique_id)[0], self.rank)
            nccl.groupStart()
            for array in arrays:
                self._nccl.allReduce(array.data.ptr, array.data.ptr, array.size, kind, nccl.NCCL_SUM, stream)
            nccl.groupEnd()
        except nccl.NcclError as error:
            raise DeviceError(f"NCCL failed: {error}") from error


class MpiRanks(Ranks):
    """The processes that `mpirun` started."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            advice = "install caffe-py with the extra 'mpi'"
            raise CaffeError(f"training under mpirun needs mpi4py; {advice}. {error}") from error
        self._mpi, self.world = MPI, MPI.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """A rank that fails aborts the others when it exits, since they would wait for it for ever."""
        from mpi4py.run import set_abort_status

        if error:
            set_abort_status(_FAILED)

    @staticmethod
    def launched() -> int:
        """How many processes `mpirun` says that it started; 1 without it."""
        return max(int(os.environ.get(name, 1)) for name in _SIZE_VARIABLES)

    def gather(self, own: T) -> list[T]:
        return self.world.allgather(own)

    def _sum(self, array: Array) -> Array:
        self.world.Allreduce(self._mpi.IN_PLACE, array)
        return array
