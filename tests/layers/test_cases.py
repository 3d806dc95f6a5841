"""Each registered type's own cases, as `test-layer --all` checks them."""

import pytest

from caffe_cli.checking.layer_checks import examine
from caffe_cli.checking.subjects import cases_of
from caffe_cli.options import Request
from caffe_layers import LAYER_TYPES


def test_all_of_caffes_61_types_and_the_forks_are_there():
    assert len(LAYER_TYPES) == 61 + 23


@pytest.mark.parametrize("type_name", sorted(LAYER_TYPES))
def test_gradients_and_kernels(type_name, device, tmp_path):
    findings = [examine(subject, Request(gpu=device.gpu)) for subject in cases_of(type_name, tmp_path)]
    assert findings
    assert [(each.subject.spec.name, each.checks) for each in findings if not each.passed] == []
