"""Makes the other files of this folder with BVLC Caffe. Run it here, under that Caffe's Python:

    python record.py PATH/TO/convert_imageset

The images must be there already: they are random pixels.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import caffe

for name, options in {"leveldb": ["-backend=leveldb"], "lmdb_encoded": ["-encode_type=png"]}.items():
    shutil.rmtree(name, ignore_errors=True)
    subprocess.check_call([sys.argv[1], "-resize_height=8", "-resize_width=9", *options, "./", "images.txt", name])
mean = np.arange(3 * 8 * 9).reshape(1, 3, 8, 9) / 2
Path("mean.binaryproto").write_bytes(caffe.io.array_to_blobproto(mean).SerializeToString())

sources = caffe.Net("sources.prototxt", caffe.TEST)
batches = [{name: array.copy() for name, array in sources.forward().items()} for _ in range(2)]
np.savez_compressed("sources.npz", **{name: [batch[name] for batch in batches] for name in batches[0]})

net = caffe.Net("weighted.prototxt", caffe.TEST)
net.save("weighted.caffemodel")
net.save_hdf5("weighted.h5")
np.save("weighted.npy", net.forward(x=np.ones((1, 2, 3, 3)))["y"])

for scratch in ("leveldb/LOCK", "leveldb/LOG", "lmdb_encoded/lock.mdb", *map(str, Path("leveldb").glob("*.old"))):
    Path(scratch).unlink()
