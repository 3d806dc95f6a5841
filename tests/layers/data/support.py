"""Short ways to write data layers and their files."""

import h5py
import lmdb
import numpy as np

from caffe_layers.data import samples
from tests.support import layer

IMAGES, _ = samples.bars()


def database(batch=5, transform="", source="lmdb"):
    param = f"data_param {{ source: '{source}' backend: LMDB batch_size: {batch} }} transform_param {{ {transform} }}"
    return layer("Data", "", "data label", param)


def image_list(more=""):
    return layer("ImageData", "", "data label", f"image_data_param {{ source: 'images.txt' {more} }}")


def hdf5(batch, more=""):
    return layer("HDF5Data", "", "data label", f"hdf5_data_param {{ source: 'list.txt' batch_size: {batch} {more} }}")


def take(net, batches, name):
    return np.concatenate([net.forward()[name].copy() for _ in range(batches)])


def write_database(values):
    with lmdb.open("lmdb") as store, store.begin(write=True) as transaction:
        for index, value in enumerate(values):
            transaction.put(b"key%d" % index, value if isinstance(value, bytes) else value.SerializeToString())


def write_tables(folder, *ranges):
    for index, rows in enumerate(ranges):
        with h5py.File(folder / f"{index}.h5", "w") as file:
            file["data"], file["label"] = np.outer(rows, [1, -1]), np.array(rows, np.int32)
    (folder / "list.txt").write_text("".join(f"{index}.h5\n" for index in range(len(ranges))))
