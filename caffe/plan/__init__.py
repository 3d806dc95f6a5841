"""Planning: from a run of layers and their shapes to launches on fixed buffers.

The passes run in this order: `lower`, `fuse`, `layouts`, `fuse_backward`, `schedule`, `allocate` and `bind`.
"""

from caffe.plan.plan import Plan
from caffe.plan.settings import Settings

__all__ = ["Plan", "Settings"]
