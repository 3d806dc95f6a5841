"""Every layer and some small graphs, against the values that BVLC Caffe 1.0 gave."""

from pathlib import Path

import pytest

from tests.conformance.procedure import read_cases
from tests.conformance.recordings import assert_matches, read_recordings

NETS = read_cases(Path(__file__).with_name("nets.txt"))
RECORDINGS = read_recordings(Path(__file__).with_name("recorded.npz"))


@pytest.mark.parametrize("tuned", [True, False], ids=["tuned", "plain"])
@pytest.mark.parametrize("name", NETS)
def test_values_are_caffes(name, tuned, device):
    assert_matches(NETS[name], RECORDINGS[name], tuned=tuned)
