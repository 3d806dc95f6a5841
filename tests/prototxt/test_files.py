import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_prototxt.arrays import StoredBlob
from caffe_prototxt.errors import CaffeError
from caffe_prototxt.files import replacing
from caffe_prototxt.hdf5_files import transaction
from caffe_prototxt.schema import LayerParameter
from caffe_prototxt.solver_state import State, write_state
from caffe_prototxt.weights import read_weights, write_hdf5
from tests.mishaps import files_limited_to, interruptions


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("file", "old")]


def save_weights(path, count=1):
    write_hdf5(path, [(LayerParameter(name=str(number)), [np.ones(300, np.float32)]) for number in range(count)])


def save_state(path, count=1):
    write_state(path, State(1, 0, "weights", [StoredBlob(np.ones(300, np.float32), None, False)] * count))


def test_ctrl_c_is_heard_while_hdf5_weights_are_saved_or_read(tmp_path):
    save_weights(path := tmp_path / "w.h5")
    for action in (lambda: save_weights(path), lambda: read_weights(path)):
        for _ in interruptions(action, within=("weakref.py", "group.py")):
            assert list(tmp_path.iterdir()) == [path] and read_weights(path)["0"][0].data.sum() == 300


@pytest.mark.parametrize("save", [save_weights, save_state])
@pytest.mark.parametrize("count", [1, 5000], ids=["small", "more than HDF5 caches"])
def test_a_full_disk_spares_the_earlier_hdf5_file(tmp_path, save, count):
    (path := tmp_path / "w.h5").write_text("old")
    with pytest.raises(CaffeError, match=r"w\.h5: File too large$"), files_limited_to(2000):
        save(path, count)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@given(
    st.binary(max_size=20),
    st.lists(st.tuples(st.integers(0, 30), st.binary(min_size=1, max_size=9))),
    st.integers(0, 25),
)
def test_a_transaction_reads_its_own_writes_and_changes_earlier_bytes_last(tmp_path, earlier, writes, start):
    (path := tmp_path / "file").write_bytes(earlier)
    expected = io.BytesIO(earlier)
    with transaction(path, "r+") as file:
        for offset, content in writes:
            for each in (file, expected):
                each.seek(offset)
                each.write(content)
        file.seek(start)
        count = file.readinto(buffer := bytearray(12))
        assert buffer[:count] == expected.getvalue()[start : start + 12] and path.read_bytes().startswith(earlier)
    assert path.read_bytes() == expected.getvalue()
