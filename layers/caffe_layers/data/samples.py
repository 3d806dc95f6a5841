"""Small data sets for the data layers' built-in cases and for the examples: noisy bars in four directions."""

from pathlib import Path

import numpy as np

from caffe_core import Array
from caffe_prototxt.schema import Datum

COUNT, SIZE = 12, 8


def bars() -> tuple[Array, Array]:
    """Colour images of (COUNT, 3, SIZE, SIZE) bytes, and their labels."""
    labels = np.arange(COUNT) % 4
    row, column = np.indices((SIZE, SIZE))
    masks = np.array([row == SIZE // 2, column == SIZE // 2, row == column, row + column == SIZE - 1])
    noise = np.random.default_rng(0).integers(100, size=(COUNT, 3, SIZE, SIZE))
    return (noise + 150 * masks[labels, None]).astype(np.uint8), labels


def write_lmdb(folder: Path) -> None:
    import lmdb

    with lmdb.open(str(folder / "lmdb"), lock=False) as database, database.begin(write=True) as transaction:
        for index, (image, label) in enumerate(zip(*bars(), strict=True)):
            datum = Datum(channels=3, height=SIZE, width=SIZE, data=image.tobytes(), label=label)
            transaction.put(b"%08d" % index, datum.SerializeToString())


def write_images(folder: Path) -> None:
    from PIL import Image

    images, labels = bars()
    for index, image in enumerate(images):
        Image.fromarray(image[::-1].transpose(1, 2, 0)).save(folder / f"{index}.png")
    (folder / "images.txt").write_text("".join(f"{index}.png {label}\n" for index, label in enumerate(labels)))


def write_hdf5(folder: Path) -> None:
    import h5py

    images, labels = bars()
    with h5py.File(folder / "bars.h5", "w") as file:
        file["data"], file["label"] = images.astype(np.float32) / 255, labels.astype(np.float32)
    (folder / "hdf5.txt").write_text(f"{(folder / 'bars.h5').as_posix()}\n", encoding="utf-8")


def write_windows(folder: Path) -> None:
    write_images(folder)
    windows = "3\n{size}\n{size}\n2\n{label} 0.9 0 1 5 7\n0 0.1 2 2 4 3\n"
    entries = (f"# {index}\n{index}.png\n" + windows.format(size=SIZE, label=index + 1) for index in range(COUNT))
    (folder / "windows.txt").write_text("".join(entries))
