"""The data layers, in milliseconds a batch with nothing else running."""

import functools
from pathlib import Path

import h5py
import lmdb
import numpy as np
from PIL import Image

from benchmarks import pycaffe_work
from benchmarks.bench import Bench, Benchmark, Result
from caffe_cli.nets.lone_layer import describe_layer, lone_net
from caffe_prototxt.schema import Datum

_BATCHES = 8  # in a sample: more than either side reads ahead
_CROPPED = "transform_param { crop_size: 227 mirror: true mean_value: [104, 117, 123] }"
_LMDB = "data_param {{ source: 'FOLDER/{}' backend: LMDB batch_size: {} }}"

SOURCE_CASES = {
    "Data raw, small": _LMDB.format("small", 100) + "transform_param { scale: 2 }",
    "Data raw, large": _LMDB.format("raw", 64) + _CROPPED,
    "Data JPEG": _LMDB.format("jpeg", 64) + _CROPPED,
    "DummyData": "shape { dim: [64, 3, 64, 64] } data_filler { type: 'gaussian' }",
    "HDF5Data": "source: 'FOLDER/hdf5.txt' batch_size: 64",
    "ImageData": "image_data_param { source: 'FOLDER/list' batch_size: 32 new_height: 256 new_width: 256 }" + _CROPPED,
    "MemoryData": "batch_size: 64 channels: 3 height: 64 width: 64",
    "WindowData": f"window_data_param {{ source: 'FOLDER/windows' batch_size: 32 context_pad: 16 }} {_CROPPED}",
}


def benchmarks() -> dict[str, Benchmark]:
    return {name: functools.partial(time_source, name) for name in SOURCE_CASES}


def time_source(name: str, bench: Bench) -> list[Result]:
    param = SOURCE_CASES[name]
    if "FOLDER" in param:
        write_data(bench.folder)
    spec = describe_layer(name.split()[0], param.replace("FOLDER", bench.folder.as_posix()), 0, 2)
    return bench.measure(bench.in_both(pycaffe_work.batches, bench.written(lone_net(spec, [])), _BATCHES))


def photo() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)).resize((500, 375))


@functools.cache
def write_data(folder: Path) -> None:
    rng, path = np.random.default_rng(0), folder / "photo.jpg"
    photo().save(path, quality=90)
    photo().resize((256, 256)).save(folder / "square.jpg", quality=90)
    (folder / "list").write_text(f"{path} 0\n" * 100)
    (folder / "windows").write_text(f"# 0\n{path}\n3\n375\n500\n2\n1 0.9 50 40 300 280\n0 0.1 200 20 420 200\n")
    records = {
        "raw": Datum(channels=3, height=256, width=256, data=rng.bytes(3 * 256 * 256)),
        "small": Datum(channels=3, height=32, width=32, data=rng.bytes(3 * 32 * 32)),
        "jpeg": Datum(encoded=True, data=(folder / "square.jpg").read_bytes()),
    }
    for name, datum in records.items():
        with lmdb.open(str(folder / name), 1 << 30) as database, database.begin(write=True) as transaction:
            for index in range(1000):
                transaction.put(b"%08d" % index, datum.SerializeToString())
    for index in range(3):
        with h5py.File(folder / f"{index}.h5", "w") as file:
            file["data"], file["label"] = rng.random((512, 3, 64, 64), np.float32), np.zeros(512, np.float32)
    (folder / "hdf5.txt").write_text("".join(f"{folder / f'{index}.h5'}\n" for index in range(3)))
