import numpy as np
import pytest

from tests.pycaffe.scenarios import RECORDING, SCENARIOS


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_the_results_are_pycaffes(scenario, tmp_path, device):
    prefix = f"{scenario.__name__}/"
    with np.load(RECORDING) as file:
        recorded = {name.removeprefix(prefix): file[name] for name in file if name.startswith(prefix)}
    found = scenario(tmp_path)
    assert found.keys() == recorded.keys()
    for name, expected in recorded.items():
        tolerance = 1e-5 * abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=tolerance, strict=True, err_msg=name)
