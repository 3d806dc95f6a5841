"""The one exception that bad input raises, and help with wording it."""

import copy
import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

StrPath = str | os.PathLike[str]

_MAX_QUOTED = 100  # characters of the user's text that an error message quotes


class CaffeError(RuntimeError):
    """Bad input or a failed device. The message is complete, and fit to show without a traceback."""


class DeviceError(CaffeError):
    """A call to CUDA or to one of its libraries failed. The GPU may be of no more use to this process."""


class OutOfMemoryError(CaffeError, MemoryError):
    """The host or the GPU lacks the memory that the message names."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise CaffeError(complaint)


@contextmanager
def located(place: StrPath) -> Iterator[None]:
    """Put a file's or a layer's name before the message of any error about it."""
    try:
        yield
    except CaffeError as error:
        if str(error).startswith(f"{place}:"):
            raise
        raise _prefixed(error, place) from error.__cause__
    except FileNotFoundError as error:
        from_windows = os.sep != "\\" and "\\" in str(error.filename or place)
        hint = "; backslashes separate folders only on Windows" if from_windows else ""
        raise CaffeError(f"{place}: no such file{hint}") from error
    except OSError as error:
        raise CaffeError(f"{place}: {error.strerror or error}") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"{place}: {shortage(error)}") from error


def _prefixed(error: CaffeError, place: StrPath) -> CaffeError:
    """A separate function, since a local of `located` would form a cycle with the traceback and keep the net alive."""
    placed = copy.copy(error)
    placed.args = (f"{place}: {error}",)
    return placed.with_traceback(error.__traceback__)


def shortage(error: MemoryError) -> str:
    """The message for running out of host memory. NumPy's part of it gives the size that was requested."""
    return f"out of host memory. {error}".rstrip()


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, if any is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if by_lower_case.get(word.lower()) == word:  # `require` builds its message even when the word is valid.
        return ""
    nearest = difflib.get_close_matches(word[:_MAX_QUOTED].lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def quoted(word: str) -> str:
    shown = word if len(word) <= _MAX_QUOTED else f"{word[:_MAX_QUOTED]}..."
    return shown if shown[:1] in ("'", '"') else f"'{shown}'"


def some_names(names: Sequence[str], most: int) -> str:
    return ", ".join(map(quoted, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def bytes_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{size} B"


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
