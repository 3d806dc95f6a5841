"""Text files that list other files, as people save them."""

from pathlib import Path


def listed_path(text: str, folder: str = "") -> str:
    """The path under `folder`. Quotes and Windows's backslashes count as such unless a file is really named so."""
    meant = text.strip('"').replace("\\", "/")
    return folder + (text if meant != text and Path(folder + text).exists() else meant)
