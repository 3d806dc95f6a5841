"""Comparing caffe-py with what BVLC Caffe recorded."""

from collections import defaultdict

import numpy as np

from tests.conformance.procedure import results
from tests.support import assert_close

TOLERANCE = 1e-4


def read_recordings(path):
    cases = defaultdict(dict)
    with np.load(path) as file:
        for entry, values in file.items():
            case, key = entry.split("|")
            cases[case][key] = values
    return dict(cases)


def assert_matches(text, recording, tolerance=TOLERANCE, floor=0.0, **options):
    found = results(text, **options)
    assert found.keys() == recording.keys()
    for key, expected in recording.items():
        head = int(expected[0]) + 1
        assert found[key][:head].tolist() == expected[:head].tolist(), f"the shape of {key}"
        assert_close(found[key][head:], expected[head:], tolerance, key, floor)
