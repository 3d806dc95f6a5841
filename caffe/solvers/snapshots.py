"""A run's snapshots: where they go, and getting the weights and the history in and out of them."""

import contextlib
import glob
import tempfile
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from caffe.net import Net
from caffe.solvers.log import LOG
from caffe.weights import parameter_owners
from caffe_core import Blob
from caffe_prototxt.errors import StrPath, located, require
from caffe_prototxt.solver_state import State, read_state, write_state
from caffe_prototxt.wire import MAX_MESSAGE_BYTES

_LARGEST_BINARY = MAX_MESSAGE_BYTES - (64 << 20)  # bytes of arrays, which leaves room for all else


class Snapshots:
    def __init__(self, net: Net, history: Sequence[Blob], prefix: str, hdf5: bool, write_diff: bool) -> None:
        self.net, self.history, self.prefix, self.write_diff = net, history, prefix, write_diff
        weights = [blob for node in net.graph.nodes for blob in node.layer.blobs] * (1 + write_diff)
        too_large = max(sum(blob.nbytes for blob in blobs) for blobs in (weights, history)) > _LARGEST_BINARY
        if too_large and not hdf5:
            LOG.warning("Snapshots will be HDF5, since a binary one holds 2 GiB at most")
        self.hdf5 = hdf5 or too_large

    def prepare(self) -> None:
        """Meet now, and not after hours of training, whatever would stop a snapshot."""
        with located(self.net.source):
            parameter_owners([node.layer for node in self.net.graph.nodes])
        stem = Path(f"{self.prefix}_iter_")
        with located(f"cannot write snapshots to {self.prefix}"):
            stem.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # The name may be too long.
                Path(f"{stem}{2**31}.solverstate.h5").stat()
            with tempfile.TemporaryFile(dir=stem.parent, buffering=0) as probe:
                probe.write(b"?")
        for leftover in stem.parent.glob(f".{glob.escape(stem.name)}[0-9]*.{'[0-9a-f]' * 8}.tmp"):  # of a killed run
            with contextlib.suppress(OSError):
                leftover.unlink()

    def write(self, state: State) -> None:
        """The weights come first, so that a state is never found without them."""
        with located(self.prefix):
            Path(self.prefix).parent.mkdir(parents=True, exist_ok=True)
        suffix, kind = (".h5", "HDF5") if self.hdf5 else ("", "binary proto")
        weights, path = (
            f"{self.prefix}_iter_{state.iteration}.{each}{suffix}" for each in ("caffemodel", "solverstate")
        )
        LOG.info("Snapshotting to %s file %s", kind, weights)
        (self.net.save_hdf5 if self.hdf5 else self.net.save)(weights, write_diff=self.write_diff)
        LOG.info("Snapshotting solver state to %s file %s", kind, path)
        write_state(path, state._replace(learned_net=weights))

    def load(self, path: StrPath) -> State:
        """A snapshot that does not fit changes nothing."""
        state = read_state(path)
        with located(path):
            require(
                len(state.history) == len(self.history),
                f"it has {len(state.history)} history blobs, but this net and type of solver have {len(self.history)}",
            )
            for index, (blob, stored) in enumerate(zip(self.history, state.history, strict=True)):
                with located(f"history blob {index}"):
                    blob.require_fit(stored)
            if state.learned_net:
                # The folder may have been moved, and other weights written to the old place since.
                beside = Path(path).with_name(PureWindowsPath(state.learned_net).name)
                self.net.copy_from(beside if beside.exists() else state.learned_net)
        for blob, stored in zip(self.history, state.history, strict=True):
            blob.load(stored._replace(diff=None))
        return state
