"""pycaffe's helpers for images, Datums and BlobProtos."""

# ruff: noqa: F401
# mypy: implicit-reexport
from caffe.io.images import load_image, oversample
from caffe.io.messages import (
    array_to_blobproto,
    array_to_datum,
    arraylist_to_blobprotovector_str,
    blobproto_to_array,
    blobprotovector_str_to_arraylist,
    datum_to_array,
)
from caffe.io.resizing import resize_image
from caffe.io.transformer import Transformer
from caffe.proto import caffe_pb2
