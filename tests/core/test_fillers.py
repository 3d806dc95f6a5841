import numpy as np
import pytest

from caffe import Blob, CaffeError
from caffe_core import fill
from caffe_prototxt.schema import FillerParameter

SHAPE = (200, 50, 3, 3)  # fan-in 450, fan-out 1800


def filled(shape=SHAPE, **fields):
    blob = Blob(shape)
    fill(blob, FillerParameter(**fields))
    return blob.data


@pytest.mark.parametrize(("kind", "gain"), [("xavier", 1), ("msra", 2)])
@pytest.mark.parametrize(("norm", "fan"), [("FAN_IN", 450), ("FAN_OUT", 1800), ("AVERAGE", 1125)])
def test_variance_follows_the_fan(kind, gain, norm, fan):
    assert filled(type=kind, variance_norm=norm).var() == pytest.approx(gain / fan, rel=0.02)


def test_simple_fillers():
    assert not filled().any()
    assert filled((), value=2) == 2
    uniform = filled(type="uniform", min=2, max=3)
    assert (uniform.min(), uniform.max()) == pytest.approx((2, 3), abs=1e-3)
    assert filled(type="positive_unitball").sum(axis=(1, 2, 3)) == pytest.approx(1, rel=1e-5)
    assert np.mean(filled(type="gaussian", sparse=20) != 0) == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("ramp", [[0.5, 1, 0.5], [0.25, 0.75, 0.75, 0.25]])
def test_bilinear_is_symmetric(ramp):
    assert (filled((2, 3, len(ramp), len(ramp)), type="bilinear") == np.outer(ramp, ramp)).all()


def test_an_unknown_filler_gets_a_suggestion():
    with pytest.raises(CaffeError, match="'xaiver'; did you mean 'xavier'"):
        filled(type="xaiver")
