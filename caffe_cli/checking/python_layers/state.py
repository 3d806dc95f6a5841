"""Restoring the state that a Python layer's forward changes, so that forward can be repeated exactly."""

import gc
import random
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

_GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator)


def random_generators() -> list[Any]:
    """Every random generator in the process, since a layer may keep its own in a module, a class or a closure."""
    found = (each for each in gc.get_objects() if issubclass(type(each), _GENERATORS))
    return [each for each in found if not isinstance(each, random.SystemRandom)]


def checkpoint(user: Any, generators: Iterable[Any]) -> Callable[[], None]:
    """A function that restores the layer's attributes and parameters, and the generators.

    It restores in place, since an attribute may be a view of a parameter. Other packages' objects are left alone.
    """
    steps = [_rewind(generator) for generator in generators]
    waiting, seen = [user, *(blob.data for blob in user.blobs)], dict[int, Any]()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, np.ndarray) and value.flags.writeable:
            steps.append(partial(np.copyto, value, value.copy()))
        elif isinstance(value, dict):
            steps += [value.clear, partial(value.update, dict(value))]
            waiting += value.values()
        elif isinstance(value, list | deque):
            steps += [value.clear, partial(value.extend, list(value))]
            waiting += value
        elif isinstance(value, tuple):
            waiting += value
        elif _package(value) == _package(user):
            waiting.append(getattr(value, "__dict__", None))

    def restore() -> None:
        for step in steps:
            step()

    return restore


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _rewind(generator: Any) -> Callable[[], None]:
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    if isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    return partial(setattr, generator, "state", generator.state)
