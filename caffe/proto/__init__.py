"""The schema, where pycaffe keeps it."""

from caffe.proto import caffe_pb2

__all__ = ["caffe_pb2"]
