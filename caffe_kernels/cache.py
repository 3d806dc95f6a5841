"""Compiled code, tuning results and ceilings, cached on disk. A missing or damaged entry is made again."""

import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

from caffe_prototxt.errors import CaffeError, located
from caffe_prototxt.files import replacing

_DIGEST_BYTES = hashlib.sha256().digest_size


def entry_path(kind: str, key: str) -> Path:
    """`key` must hold everything that the content depends on."""
    import platformdirs

    folder = Path(os.environ.get("CAFFE_PY_CACHE") or platformdirs.user_cache_dir("caffe-py"))
    return folder / kind / hashlib.sha256(key.encode()).hexdigest()[:32]


def read_entry(path: Path) -> bytes | None:
    """An entry starts with the SHA-256 digest of the rest, which reveals a damaged file."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    return None


def write_entry(path: Path, content: bytes) -> None:
    """This run can go on without a writable cache, so a failure is only a warning."""
    try:
        with located(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(hashlib.sha256(content).digest() + content)
    except CaffeError as error:
        _warn_once(str(error))


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    path = entry_path(kind, key)
    if (content := read_entry(path)) is None:
        write_entry(path, content := make())
    return content


@functools.cache
def _warn_once(cause: str) -> None:
    advice = "set CAFFE_PY_CACHE to a folder that you can write"
    logging.getLogger("caffe").warning("%s, so nothing is kept for the next run; %s", cause, advice)
