"""Binders turn each op into the jobs that compute it, in the same way for every back end."""

import importlib
import pkgutil

from caffe_core.ops import Op
from caffe_kernels.backend import Backend
from caffe_kernels.binders.base import BINDERS, Binder

# Each binder registers itself, so adding its file is all that it takes.
for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def binder_for(op: Op) -> type[Binder]:
    """A subclass of an op has that op's binder, unless it has its own."""
    return next(BINDERS[kind] for kind in type(op).__mro__ if kind in BINDERS)


def is_supported(op: Op, backend: Backend) -> bool:
    """Whether a binder accepts the op and the back end has its kernels. If not, the plain layer runs."""
    if not isinstance(op, tuple(BINDERS)):
        return False
    binder = binder_for(op)
    return binder.accepts(op) and all(map(backend.has_kernel, binder.required_jobs))
