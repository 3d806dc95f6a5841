"""Text files that list other files, as people save them."""

from pathlib import Path

from caffe_prototxt.strings import as_path


def listed_path(text: str, folder: str = "") -> str:
    """The path under `folder`. Quotes and Windows's backslashes count as such unless a file is really named so."""
    text, folder = as_path(text), as_path(folder)
    meant = text.strip('"').replace("\\", "/")
    return folder + (text if meant != text and Path(folder + text).exists() else meant)
