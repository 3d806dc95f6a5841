import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe_core import Head, SyncedMemory, cuda, synced_memory
from tests.support import host


def test_memory_is_allocated_as_zeros_on_first_use():
    assert SyncedMemory(1 << 60).head is Head.UNINITIALIZED  # far more than could be allocated
    memory = SyncedMemory(100)
    assert memory.cpu_data().tolist() == [0] * 100
    assert memory.head is Head.HEAD_AT_CPU
    assert memory.cpu_data().ctypes.data % 64 == 0


def test_set_cpu_data_adopts_the_array():
    memory, array = SyncedMemory(8), np.ones(2, np.float32)
    memory.set_cpu_data(array)
    assert np.shares_memory(memory.mutable_cpu_data(), array)
    with pytest.raises(caffe.CaffeError, match="12 bytes, not 8"):
        memory.set_cpu_data(np.ones(3, np.float32))


@pytest.mark.gpu
@given(st.lists(st.tuples(st.sampled_from(["cpu", "gpu"]), st.booleans()), max_size=12))
def test_the_head_follows_caffes_rules_and_only_stale_copies_are_transferred(accesses):
    memory, fresh, value, expected_transfers, transfers = SyncedMemory(16), set(), 0, 0, []
    heads = {("cpu",): Head.HEAD_AT_CPU, ("gpu",): Head.HEAD_AT_GPU, ("cpu", "gpu"): Head.SYNCED}
    with pytest.MonkeyPatch.context() as patch:
        copy = synced_memory.caffe_gpu_memcpy
        patch.setattr(synced_memory, "caffe_gpu_memcpy", lambda *arrays: transfers.append(copy(*arrays)))
        for side, writes in accesses:
            array = getattr(memory, f"{'mutable_' * writes}{side}_data")()
            assert host(array).tolist() == [value] * 16
            expected_transfers += bool(fresh) and side not in fresh
            fresh = {side} if writes else fresh | {side}
            if writes:
                array.fill(value := value + 1)
            assert (memory.head, len(transfers)) == (heads[tuple(sorted(fresh))], expected_transfers)


@pytest.mark.gpu
def test_host_memory_is_pinned_in_gpu_mode_only():
    def is_pinned():
        array = SyncedMemory(4096).cpu_data()
        return cuda.cupy().cuda.runtime.pointerGetAttributes(array.ctypes.data).type == 1  # cudaMemoryTypeHost

    assert not is_pinned()
    caffe.set_mode_gpu()
    assert is_pinned()
