"""From a run of layers to programs on fixed buffers: lower, fuse, choose layouts, bind."""

from caffe.plan.plan import Plan
from caffe.plan.settings import Settings

__all__ = ["Plan", "Settings"]
