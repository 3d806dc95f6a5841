import numpy as np
import pytest

from caffe import CaffeError
from tests.solvers.support import REGRESSION, make_solver, weights_of
from tests.support import conv, dense, inputs, layer


def test_a_nan_stops_the_run_before_the_update_and_names_the_first_layer(in_tmp, device):
    hidden = [dense("x", "y", 2), layer("Log", "y", "y", name="log"), layer("TanH", "y", "y", name="later")]
    solver = make_solver(layers=[REGRESSION[0], *hidden, REGRESSION[2]])
    solver.net.params["y"][1].data[...] = 1
    solver.step(2)
    solver.net.params["y"][1].data[...] = -1
    with pytest.raises(CaffeError, match=r"NaN at iteration 2: layer 'log' \(Log\) is the first to give NaN, in 'y'"):
        solver.step(5)
    assert solver.iter == 2 and np.isfinite(weights_of(solver.net)).all()
    solver.net.blobs["x"].data[0, 0] = np.nan
    with pytest.raises(CaffeError, match=r"layer 'input' \(Input\) is the first to give NaN, in 'x'; check the data"):
        solver.step(1)


@pytest.mark.parametrize(
    ("last", "warning"),
    [
        (layer("Deconvolution", "h", "y", "convolution_param { num_output: 1 kernel_size: 1 }"), "may never learn"),
        (
            layer(
                "Convolution",
                "h",
                "y",
                "param { lr_mult: 0 } convolution_param { num_output: 1 kernel_size: 1 bias_term: false }",
            ),
            "do not learn",
        ),
        (layer("Convolution", "h", "y", "convolution_param { num_output: 1 kernel_size: 1 }"), None),
    ],
)
def test_weights_that_start_at_zero_are_pointed_out(last, warning, in_tmp, capsys):
    layers = [inputs(x=(1, 1, 2, 2)), conv("x", "h", 2), last, layer("EuclideanLoss", "y x", "loss")]
    solver = make_solver(layers=layers)
    solver.step(1)
    log = capsys.readouterr().err
    assert not solver.net.blobs["y"].data.any()
    assert ("warning: net.prototxt: layer 'y'" in log and warning in log) if warning else "warning" not in log
