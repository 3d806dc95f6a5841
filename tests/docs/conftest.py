import contextlib
import shutil

import pytest

import caffe
from caffe_cli.checking import layer_checks
from caffe_cli.devices import ceilings
from caffe_cli.timing import measuring
from caffe_core import get_threads
from caffe_layers import LAYER_TYPES
from tests.docs.project import write_project


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with contextlib.chdir(folder):
        write_project()
    return folder


@pytest.fixture
def project(original, in_tmp, monkeypatch):
    """Works in a fresh copy of the user's folder, and takes the fewest samples that a timing may have."""
    shutil.copytree(original, in_tmp, dirs_exist_ok=True)
    for module, name in [(measuring, "SECONDS"), (ceilings, "SECONDS"), (layer_checks, "_TIMING_SECONDS")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(ceilings, "_LONG_ENOUGH_MS", 0)
    monkeypatch.setattr(ceilings, "entry_path", lambda kind, key: in_tmp / kind)
    threads = get_threads()
    yield in_tmp
    caffe.set_threads(threads)
    LAYER_TYPES.pop("UnitLength", None)  # The docs add it.
