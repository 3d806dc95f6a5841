"""The one exception that bad input raises, and help with wording it."""

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

StrPath = str | os.PathLike[str]


class CaffeError(RuntimeError):
    """Bad input or a failed device. The message is complete, and fit to show without a traceback."""


class DeviceError(CaffeError):
    """A call to CUDA or to one of its libraries failed. The GPU may be of no more use to this process."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise CaffeError(complaint)


@contextmanager
def located(place: StrPath) -> Iterator[None]:
    """Put a file's or a layer's name before the message of any error about it."""
    try:
        yield
    except CaffeError as error:
        raise type(error)(f"{place}: {error}").with_traceback(error.__traceback__) from error.__cause__
    except FileNotFoundError as error:
        raise CaffeError(f"{place}: no such file") from error
    except OSError as error:
        raise CaffeError(f"{place}: {error.strerror or error}") from error
    except MemoryError as error:
        raise CaffeError(f"{place}: out of memory. {error}") from error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, if any is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
