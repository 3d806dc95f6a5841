"""Recognizing, by their first bytes, the kinds of file that people pass by mistake."""

import re

from caffe_prototxt.errors import require

HEAD_BYTES = 4096

_SIGNATURES = {
    rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head)": "this is an HTML page; download the raw file",
    rb"version https://git-lfs": "this is a Git LFS pointer; run 'git lfs pull' to get the file itself",
    rb"PK\x03\x04|\x1f\x8b\x08|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ": "this is an archive; unpack it first",
    rb"\x89PNG|\xff\xd8\xff": "this is an image",
    rb"\x93NUMPY": "this is a NumPy array",
    rb"\xff\xfe|\xfe\xff": "this is UTF-16 text; save it as UTF-8",
    rb"\{\\rtf": "this is rich text; save it as plain text",
}
_COMMENT = re.compile(rb"#.*")
_NEVER_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x19]")


def refuse_wrong_file_type(head: bytes) -> None:
    for signature, complaint in _SIGNATURES.items():
        require(not re.match(signature, head), complaint)


def is_binary(head: bytes) -> bool:
    """Whether there are control bytes outside comments, which may hold any bytes."""
    return bool(_NEVER_IN_TEXT.search(_COMMENT.sub(b"", head)))


def is_text(head: bytes) -> bool:
    """Whether it is certainly text: it has a field in text format, and no control bytes at all."""
    return not _NEVER_IN_TEXT.search(head) and bool(re.search(rb"[a-z]{3} ?(: | ?\{\s)", head))
