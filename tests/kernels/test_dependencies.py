"""A GPU's launches run in any order that their dependencies allow, so those must cover every conflict."""

import itertools
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from caffe_kernels.cuda.runtime.dependencies import TrackedLaunch, dependencies

BUFFERS = [np.zeros((1, 2, 2, 4), np.float32) for _ in range(3)]


def as_on_a_gpu(view):
    data = SimpleNamespace(ptr=view.ctypes.data, mem=SimpleNamespace(ptr=view.base.ctypes.data))
    return SimpleNamespace(
        data=data,
        view=view,
        **{name: getattr(view, name) for name in ("ndim", "flags", "itemsize", "shape", "strides")},
    )


SHAPED = [each.reshape(shape) for each in BUFFERS for shape in [each.shape, (4, 4), (2, 8)]]
views = st.sampled_from([as_on_a_gpu(each[..., a:b]) for each in SHAPED for a, b in [(0, 4), (0, 2), (2, 4), (1, 3)]])
tracked = st.builds(TrackedLaunch, st.none(), st.lists(views, max_size=2), st.lists(views, max_size=1))
launches = tracked | st.just(print)


def conflict(first, second):
    if print in (first, second):
        return True
    pairs = [
        *itertools.product(first.writes, [*second.reads, *second.writes]),
        *itertools.product(first.reads, second.writes),
    ]
    return any(np.shares_memory(a.view, b.view) for a, b in pairs)


@given(st.lists(launches, max_size=12))
def test_a_launch_comes_after_just_those_that_it_conflicts_with(program):
    found, wanted = [], []
    for launch, waits in zip([*program, print], dependencies(program), strict=True):
        earlier = [index for index, other in enumerate(program[: len(found)]) if conflict(other, launch)]
        found.append(set(waits).union(*(found[index] for index in waits)))
        wanted.append(set(earlier).union(*(wanted[index] for index in earlier)))
    assert found == wanted
