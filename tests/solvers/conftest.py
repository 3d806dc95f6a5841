import pytest

from caffe.solvers.log import LOG
from caffe_layers.data import samples


@pytest.fixture(autouse=True)
def whole_log(caplog):
    """The environment may have quietened it."""
    caplog.set_level("INFO", LOG.name)


@pytest.fixture
def bars(in_tmp):
    """A folder with the same twelve images as a database, an image list and an HDF5 list."""
    samples.write_lmdb(in_tmp)
    samples.write_windows(in_tmp)
    samples.write_hdf5(in_tmp)
    return in_tmp
