import gc
import os
import subprocess
import sys
from pathlib import Path

import lmdb
import numpy as np
import pytest
import rocksdict

from caffe import CaffeError
from caffe_layers.data import samples
from caffe_layers.data.readers.databases import leveldb_records
from caffe_layers.data.readers.lmdb_reader import LmdbReader
from caffe_prototxt.schema import Datum
from tests.layers.data.support import IMAGES, database, take
from tests.support import make_net


def test_a_database_that_cannot_be_read_says_why(in_tmp):
    samples.write_lmdb(in_tmp)
    with pytest.raises(CaffeError, match="add 'backend: LMDB'"):
        make_net(database().replace("backend: LMDB", ""))
    with pytest.raises(CaffeError, match="absent: no such file"):
        make_net(database(source="absent"))
    with (in_tmp / "lmdb" / "data.mdb").open("r+b") as file:
        file.truncate(file.seek(0, 2) - 1)
    with pytest.raises(CaffeError, match="cut short"):
        make_net(database())


def test_an_lmdb_may_lack_free_pages_at_its_end_but_no_others(in_tmp):
    with lmdb.open("lmdb", 1 << 26) as store:
        for label in range(4):
            with store.begin(write=True) as transaction:
                datum = Datum(channels=1, height=1, width=9000, data=bytes(9000), label=label)
                transaction.put(b"%d" % label, datum.SerializeToString())
                for key in (passing := [b"x%d" % index for index in range(50 * (label == 3))]):
                    transaction.put(key, bytes(10_000))
                for key in passing:
                    transaction.delete(key)
        page = store.stat()["psize"]
        assert Path("lmdb/data.mdb").stat().st_size < store.info()["last_pgno"] * page
    assert make_net(database(batch=4)).forward()["label"].tolist() == [0, 1, 2, 3]
    Path("cut").mkdir()
    content = Path("lmdb/data.mdb").read_bytes()
    Path("cut/data.mdb").write_bytes(content[: content.index(datum.SerializeToString()) // page * page])
    with pytest.raises(CaffeError, match="cut short"):
        make_net(database(source="cut"))


def count_files(folder):
    return len(list(Path(folder).iterdir()))


def leveldb_of_many_tables():
    """A net on 600 records, labelled in order, in about half as many files."""
    options = rocksdict.Options(raw_mode=True)
    options.set_target_file_size_base(1)
    with rocksdict.Rdict("leveldb", options) as store:
        for _ in range(2):  # Only tables that overlap are cut anew.
            for label in range(600):
                datum = Datum(channels=1, height=1, width=5000, data=bytes(5000), label=label)
                store[b"%03d" % label] = datum.SerializeToString()
            store.flush()
        store.compact_range(None, None)
    assert count_files("leveldb") > 250
    return make_net(database(source="leveldb").replace("backend: LMDB", ""))


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="it counts open files in /dev/fd")
def test_a_leveldb_keeps_few_of_its_files_open(in_tmp):
    gc.collect()
    before, net = count_files("/dev/fd"), leveldb_of_many_tables()
    assert take(net, 120, "label").tolist() == list(range(600))
    assert count_files("/dev/fd") - before < 100


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_leaves_the_parent_its_leveldb(in_tmp):
    leveldb_of_many_tables()
    records = leveldb_records(in_tmp / "leveldb")
    next(records)
    if not (child := os.fork()):
        try:
            records.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert [int(next(records)[0]) for _ in range(600)] == [*range(1, 600), 0]


def test_a_database_is_still_found_after_a_change_of_directory(in_tmp, monkeypatch):
    samples.write_lmdb(in_tmp)
    net = make_net(database())
    monkeypatch.chdir(in_tmp.parent)
    np.testing.assert_array_equal(net.forward()["data"], IMAGES[:5])


def test_an_lmdb_that_the_user_holds_is_read_or_the_error_says_to_close_it(in_tmp):
    samples.write_lmdb(in_tmp)
    with lmdb.open("lmdb"):
        try:
            np.testing.assert_array_equal(make_net(database()).forward()["data"], IMAGES[:5])  # with an older lmdb
        except CaffeError as error:
            assert str(error).endswith("lmdb allows that only once; close it first")


def test_a_far_position_takes_no_long_walk(in_tmp):
    samples.write_lmdb(in_tmp)
    net = make_net(database(2))
    net.layers[0].seek(0, 12 * 10**12 + 5)
    np.testing.assert_array_equal(net.forward()["data"], IMAGES[5:7])


APPEND = """import lmdb
with lmdb.open("lmdb", 1 << 30) as store:
    for number in range(20):
        with store.begin(write=True) as transaction:
            transaction.put(b"9%02d" % number, transaction.get(b"%08d" % 0))
            transaction.put(b"large", bytes(1 << 20) * number)
    with store.begin(write=True) as transaction:
        transaction.delete(b"large")
"""


def append_elsewhere():
    """It adds 20 records of label 0, reuses any pages that no reader holds, and outgrows lmdb's default mapping."""
    subprocess.run([sys.executable, "-c", APPEND], check=True)


def test_each_net_reads_the_records_that_it_found_while_another_process_appends(in_tmp):
    samples.write_lmdb(in_tmp)
    early = make_net(database(1))
    append_elsewhere()
    late = make_net(database(32))
    np.testing.assert_array_equal(take(early, 24, "data"), np.concatenate([IMAGES] * 2))
    assert late.forward()["label"].tolist() == [0, 1, 2, 3] * 3 + [0] * 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_leaves_the_parent_its_lock(in_tmp):
    samples.write_lmdb(in_tmp)
    records = LmdbReader(in_tmp / "lmdb").records()
    next(records)
    if not (child := os.fork()):
        try:
            next(LmdbReader(in_tmp / "lmdb").records())
            del records
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    append_elsewhere()
    assert [int(bytes(next(records)[0])) for _ in range(12)] == [*range(1, 12), 0]


def test_an_lmdb_that_cannot_be_locked_is_read_until_it_changes(in_tmp):
    samples.write_lmdb(in_tmp)
    Path("lmdb/lock.mdb").mkdir()  # Permissions would not stop root.
    net = make_net(database(1))
    np.testing.assert_array_equal(take(net, 12, "data"), IMAGES)
    Path("lmdb/lock.mdb").rmdir()
    net.layers[0].finish_reading()
    append_elsewhere()
    with pytest.raises(CaffeError, match="lmdb: it has changed"):
        take(net, 12, "data")


def test_more_readers_than_lmdb_has_room_for_by_default(in_tmp):
    samples.write_lmdb(in_tmp)
    readers = [LmdbReader(in_tmp / "lmdb") for _ in range(200)]
    assert {bytes(next(reader.records())[0]) for reader in readers} == {b"00000000"}
