"""A solver's state, as Caffe's .solverstate or .solverstate.h5, with one addition that Caffe passes over."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from caffe_prototxt import hdf5_weights
from caffe_prototxt.arrays import StoredBlob, blob_pieces, decode_blob
from caffe_prototxt.errors import CaffeError, StrPath, located, require
from caffe_prototxt.files import replacing, replacing_hdf5
from caffe_prototxt.schema import SolverState
from caffe_prototxt.wire import MAX_MESSAGE_BYTES, fields, framed, mapped, varint

_PROGRESS_FIELD, _PROGRESS_DATASET = 18_000, "caffe_py_progress"  # Each holds JSON.
_NOT_A_STATE = "this is not a solver state; resume from a .solverstate, or fine-tune from weights with --weights"


class State(NamedTuple):
    iteration: int
    current_step: int
    learned_net: str  # the path of the weights
    history: Sequence[StoredBlob]
    progress: Any = None  # what Caffe does not record


def read_state(path: StrPath) -> State:
    with located(path):
        content = mapped(path)
        try:
            is_hdf5 = content[: len(hdf5_weights.SIGNATURE)] == hdf5_weights.SIGNATURE
            return _read_hdf5(path) if is_hdf5 else _read_binary(content)
        except (KeyError, ValueError, IndexError):
            raise CaffeError(_NOT_A_STATE) from None


def write_state(path: StrPath, state: State) -> None:
    """As HDF5 if the name ends in .h5, which is how Caffe tells."""
    with located(path):
        (_write_hdf5 if Path(path).suffix == ".h5" else _write_binary)(path, state)


def _read_binary(content: memoryview) -> State:
    require(content[:1] == SolverState(iter=0).SerializeToString()[:1], _NOT_A_STATE)  # It starts with the iteration.
    parts: dict[int, list[memoryview]] = {}
    for number, value in fields(content):
        parts.setdefault(number, []).append(value)
    (iteration,) = parts[SolverState.ITER_FIELD_NUMBER]
    (step,) = parts.get(SolverState.CURRENT_STEP_FIELD_NUMBER, [memoryview(b"\0")])
    (learned_net,) = parts.get(SolverState.LEARNED_NET_FIELD_NUMBER, [memoryview(b"")])
    (progress,) = parts.get(_PROGRESS_FIELD, [memoryview(b"null")])
    history = list(map(decode_blob, parts.get(SolverState.HISTORY_FIELD_NUMBER, ())))
    return State(
        varint(iteration)[0], varint(step)[0], os.fsdecode(bytes(learned_net)), history, json.loads(bytes(progress))
    )


def _write_binary(path: StrPath, state: State) -> None:
    progress = json.dumps(state.progress).encode()
    size = sum(blob.data.nbytes for blob in state.history) + len(progress)
    require(size + (1 << 20) < MAX_MESSAGE_BYTES, "a .solverstate holds 2 GiB at most; use snapshot_format: HDF5")
    head = SolverState(iter=state.iteration, learned_net=state.learned_net, current_step=state.current_step)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(head.SerializeToString())
        for blob in state.history:  # Messages written one after another read as one.
            file.writelines(framed(SolverState.HISTORY_FIELD_NUMBER, blob_pieces(blob.data)))
        file.writelines(framed(_PROGRESS_FIELD, [progress]))


def _read_hdf5(path: StrPath) -> State:
    import h5py

    with h5py.File(path, "r") as file:
        arrays = (np.asarray(file["history"][str(index)][()]) for index in range(len(file["history"])))
        return State(
            int(file["iter"][0]),
            int(file["current_step"][0]),
            os.fsdecode(file["learned_net"][()]) if "learned_net" in file else "",
            [StoredBlob(array, None, legacy=array.ndim == 4) for array in arrays],
            json.loads(file[_PROGRESS_DATASET][()]) if _PROGRESS_DATASET in file else None,
        )


def _write_hdf5(path: StrPath, state: State) -> None:
    import h5py

    with replacing_hdf5(path) as target, h5py.File(target, "w") as file:
        file["iter"], file["current_step"] = (np.array([each], np.int32) for each in state[:2])
        name = os.fsencode(state.learned_net)
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")  # Caffe expects the closing zero.
        file[_PROGRESS_DATASET] = np.array(json.dumps(state.progress).encode())
        history = file.create_group("history")
        for index, blob in enumerate(state.history):
            history[str(index)] = blob.data
