"""The messages and enums of caffe.proto."""

from caffe_prototxt.schema import *  # noqa: F403
from caffe_prototxt.schema import DESCRIPTOR

# pickle finds a class by its module, and the schema's classes are created without one.
for _name in DESCRIPTOR.message_types_by_name:
    globals()[_name].__module__ = __name__
