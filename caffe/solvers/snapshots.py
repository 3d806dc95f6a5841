"""Writes and reads a solver's snapshots, each of which is a file of weights and a file of solver state."""

import contextlib
import glob
import tempfile
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from caffe.net import Net
from caffe.solvers.log import LOG
from caffe.weights import parameter_owners
from caffe_core import Blob
from caffe_prototxt.errors import StrPath, located, require, some_names
from caffe_prototxt.solver_state import State, read_state, write_state
from caffe_prototxt.weights import read_weights
from caffe_prototxt.wire import MAX_MESSAGE_BYTES

_LARGEST_BINARY = MAX_MESSAGE_BYTES - (64 << 20)  # bytes of arrays, which leaves room for all else


class Snapshots:
    def __init__(self, net: Net, history: Sequence[Blob], prefix: str, hdf5: bool, write_diff: bool) -> None:
        self.net, self.history, self.prefix, self.write_diff = net, history, prefix, write_diff
        weight_bytes = sum(blob.nbytes for blob in net.graph.params) * (2 if write_diff else 1)
        too_large = max(weight_bytes, sum(blob.nbytes for blob in history)) > _LARGEST_BINARY
        if too_large and not hdf5:
            LOG.warning("Snapshots will be HDF5, since a binary one holds 2 GiB at most")
        self.hdf5 = hdf5 or too_large

    def prepare(self) -> None:
        """Make the folder and check that snapshots can be written, so that a run fails now and not after hours."""
        with located(self.net.source):
            parameter_owners(self.net.graph.layers)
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
        """The weights come first, so that an interrupted run never leaves a state without its weights."""
        with located(self.prefix):
            Path(self.prefix).parent.mkdir(parents=True, exist_ok=True)
        suffix, kind = (".h5", "HDF5") if self.hdf5 else ("", "binary proto")
        weights = f"{self.prefix}_iter_{state.iteration}.caffemodel{suffix}"
        path = f"{self.prefix}_iter_{state.iteration}.solverstate{suffix}"
        LOG.info("Snapshotting to %s file %s", kind, weights)
        (self.net.save_hdf5 if self.hdf5 else self.net.save)(weights, write_diff=self.write_diff)
        LOG.info("Snapshotting solver state to %s file %s", kind, path)
        write_state(path, state._replace(learned_net=weights))

    def read(self, path: StrPath) -> State:
        """Read a state and check that it fits this net. Its weights are looked for beside it first."""
        state = read_state(path)
        with located(path):
            name = PureWindowsPath(state.learned_net).name
            require(name and "\0" not in state.learned_net, "it does not name its weights")
            # The folder may have been moved, and other weights written to the old place since.
            beside = Path(path).with_name(name)
            state = state._replace(learned_net=str(beside) if beside.exists() else state.learned_net)
            self._require_every_layer(state.learned_net)
            found, needed = len(state.history), len(self.history)
            require(found == needed, f"it has {found} history blobs, but this net and type of solver have {needed}")
            for index, (blob, stored) in enumerate(zip(self.history, state.history, strict=True)):
                with located(f"history blob {index}"):
                    blob.require_fit(stored)
        return state

    def load(self, state: State) -> None:
        self.net.copy_from(state.learned_net)
        for blob, stored in zip(self.history, state.history, strict=True):
            blob.load(stored._replace(diff=None))

    def _require_every_layer(self, weights: str) -> None:
        """Caffe would resume with fillers for the missing layers, and then overwrite the run's later snapshots."""
        stored, layers = read_weights(weights), self.net.graph.layers
        filled = {blob.memory["data"] for layer in layers if layer.name in stored for blob in layer.blobs}
        missing = [layer.name for layer in layers if any(blob.memory["data"] not in filled for blob in layer.blobs)]
        names = some_names(missing, most=5)
        require(not missing, f"{weights} has no weights for {names}; to train a changed net, use --weights")
