"""A solver's state, as Caffe's .solverstate or .solverstate.h5, with one addition that Caffe ignores."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from caffe_prototxt import hdf5_weights
from caffe_prototxt.arrays import StoredBlob, blob_pieces, decode_blob
from caffe_prototxt.errors import CaffeError, StrPath, located, require
from caffe_prototxt.files import replacing, replacing_hdf5
from caffe_prototxt.hdf5_files import write_datasets
from caffe_prototxt.interrupts import uninterrupted
from caffe_prototxt.schema import SolverState
from caffe_prototxt.strings import as_text
from caffe_prototxt.wire import MAX_MESSAGE_BYTES, fields, framed, mapped, varint

_PROGRESS_FIELD, _PROGRESS_DATASET = 18_000, "caffe_py_progress"  # Each holds JSON.
_NOT_A_STATE = "this is not a solver state; resume from a .solverstate, or fine-tune from weights with --weights"


class State(NamedTuple):
    iteration: int
    current_step: int
    learned_net: str  # the path of the weights
    history: Sequence[StoredBlob]
    progress: Any = None  # JSON with what Caffe does not record, such as the data layers' positions


def read_state(path: StrPath) -> State:
    with located(path):
        content = mapped(path)
        is_hdf5 = content[: len(hdf5_weights.SIGNATURE)] == hdf5_weights.SIGNATURE
        try:
            state = _read_hdf5(path) if is_hdf5 else _read_binary(content)
        except (CaffeError, BlockingIOError):  # BlockingIOError means that a writer has locked the file.
            raise
        except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
            raise CaffeError(f"this solver state is cut short or damaged: {error}") from error
        for name, count in (("iter", state.iteration), ("current_step", state.current_step)):
            require(0 <= count < 2**31, f"this solver state is damaged: its {name} is {count}")
        return state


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
    weights = os.fsdecode(bytes(learned_net))
    return State(varint(iteration)[0], varint(step)[0], weights, history, json.loads(bytes(progress)))


def _write_binary(path: StrPath, state: State) -> None:
    progress = json.dumps(state.progress).encode()
    size = sum(blob.data.nbytes for blob in state.history) + len(progress)
    require(size + (1 << 20) < MAX_MESSAGE_BYTES, "a .solverstate holds 2 GiB at most; use snapshot_format: HDF5")
    weights = as_text(os.fsencode(state.learned_net))
    head = SolverState(iter=state.iteration, learned_net=weights, current_step=state.current_step)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(head.SerializeToString())
        for blob in state.history:  # Protobuf parses concatenated messages as one.
            file.writelines(framed(SolverState.HISTORY_FIELD_NUMBER, blob_pieces(blob.data)))
        file.writelines(framed(_PROGRESS_FIELD, [progress]))


@uninterrupted()
def _read_hdf5(path: StrPath) -> State:
    import h5py

    with h5py.File(path, "r") as file:
        require("iter" in file or "history" in file, _NOT_A_STATE)
        history = (_values(file, f"history/{index}", "f") for index in range(len(file["history"])))
        return State(
            _values(file, "iter", "iu").item(),
            _values(file, "current_step", "iu").item(),
            os.fsdecode(_values(file, "learned_net", "SO").item()) if "learned_net" in file else "",
            [StoredBlob(array, None, legacy=array.ndim == 4) for array in history],
            json.loads(_values(file, _PROGRESS_DATASET, "SO").item()) if _PROGRESS_DATASET in file else None,
        )


def _values(file: Any, name: str, kinds: str) -> NDArray[Any]:
    """`kinds` are NumPy's letters for the types that the dataset may have."""
    import h5py

    dataset = file.get(name)
    if not isinstance(dataset, h5py.Dataset):
        raise ValueError(f"it has no dataset '{name}'")
    if dataset.dtype.kind not in kinds or dataset.shape is None:
        raise ValueError(f"the dataset '{name}' is of the wrong type")
    if dataset.size and not dataset.id.get_storage_size():  # HDF5 would give zeros.
        raise ValueError(f"the values of '{name}' are not in the file")
    return np.asarray(dataset[()])


def _write_hdf5(path: StrPath, state: State) -> None:
    name = os.fsencode(state.learned_net)
    datasets = {
        "iter": np.array([state.iteration], np.int32),
        "current_step": np.array([state.current_step], np.int32),
        "learned_net": np.array(name, f"S{len(name) + 1}"),  # Caffe expects the closing zero.
        _PROGRESS_DATASET: np.array(json.dumps(state.progress).encode()),
    }
    history = {f"history/{index}": blob.data for index, blob in enumerate(state.history)}
    with replacing_hdf5(path) as target:
        write_datasets(target, datasets | history, groups={"history": {}})
