"""Paths in the text files that list a data set's images or HDF5 files."""

from pathlib import Path

from caffe_prototxt.strings import as_path


def listed_path(text: str, folder: str = "") -> str:
    """`folder` + `text`, with quotes removed and backslashes as separators, unless a file has the literal name."""
    text, folder = as_path(text), as_path(folder)
    cleaned = text.strip('"').replace("\\", "/")
    return folder + (text if cleaned != text and Path(folder + text).exists() else cleaned)
