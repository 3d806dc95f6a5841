"""Compiled code and tuning results, kept between runs. A missing or damaged entry is simply made again."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.files import replacing

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("CAFFE_PY_CACHE") or platformdirs.user_cache_dir("caffe-py"))


def cached(kind: str, key: str, make: Callable[[], bytes]) -> bytes:
    """`key` must hold everything that the result depends on."""
    path = cache_folder() / kind / hashlib.sha256(key.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    content = make()
    with contextlib.suppress(OSError, CaffeError):  # Without a writable cache, the next run only takes longer.
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(content).digest() + content)
    return content
