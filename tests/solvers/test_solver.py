import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import caffe
from caffe import CaffeError
from caffe.solvers import AdamSolver
from caffe.solvers.solver import Request
from tests.solvers.support import REGRESSION, SOURCES, classifier, make_solver, weights_of, write
from tests.support import FORCE, assert_close, dense, inputs, layer, normal


@pytest.mark.parametrize("updates_by_hand", [0, 2])
def test_blobs_after_a_step_are_those_of_its_pass(updates_by_hand, bars, device):
    """The convolution's own output is fused away, so it must be recomputed from the weights before the update."""
    data, first, _, _, loss = classifier()
    layers, found = [data, first, layer("ReLU", "conv", "active"), dense("active", "scores", 13), loss], []
    for tuned in (True, False):
        solver = make_solver("momentum: 0.9", layers, tuned=tuned)
        solver.step(2)
        solver.step(2)
        for _ in range(updates_by_hand):
            solver.apply_update()
        found.append([part.copy() for blob in solver.net.blobs.values() for part in (blob.cpu_data(), blob.cpu_diff())])
    for fused, plain in zip(*found, strict=True):
        assert_close(fused, plain, 1e-4)


def test_a_net_with_nothing_to_learn_still_steps(in_tmp, device):
    solver = make_solver("clip_gradients: 1", [inputs(x=(1,)), layer("Exp", "x", "y", "loss_weight: 3")])
    solver.step(3)
    assert (solver.iter, solver.smoothed_loss) == (3, 3)


def test_an_update_by_hand_reaches_held_arrays_and_the_next_pass(in_tmp, device):
    solver = make_solver(layers=REGRESSION)
    weights, bias = (blob.data for blob in solver.net.params["y"])
    weights[...] = 0
    solver.param.base_lr = 0.5
    solver.net.params["y"][0].diff[...] = 4
    solver.apply_update()
    assert (solver.iter, solver.lr) == (1, 0.5) and (weights == -2).all() and not bias.any()
    assert solver.net.forward(["y"], x=np.ones((3, 4)), target=np.zeros((3, 2)))["y"].tolist() == [[-8, -8]] * 3


def test_callbacks_see_cleared_diffs_and_may_change_the_gradients(bars, device):
    solver, seen = make_solver(), []
    before = weights_of(solver.net)

    def on_gradients_ready():
        seen.append(weights_of(solver.net, "diff").any())
        solver.net.clear_param_diffs()

    solver.add_callback(lambda: seen.append(weights_of(solver.net, "diff").any()), on_gradients_ready)
    solver.step(2)
    assert seen == [False, True] * 2 and np.array_equal(weights_of(solver.net), before)


def test_a_frozen_parameter_does_not_count_towards_clipping(in_tmp, device):
    layers = [FORCE, REGRESSION[0], dense("x", "y", 2, "param { lr_mult: 0 }"), REGRESSION[2]]
    solver = make_solver("clip_gradients: 0.5", layers)
    solver.net.blobs["x"].data[...] = 100 * normal(3, 4)
    solver.step(1)
    assert np.linalg.norm(solver.net.params["y"][1].data) == pytest.approx(0.02 * 0.5)


def test_the_class_decides_the_rule_whatever_the_file_says(in_tmp):
    solver = AdamSolver(write(layers=REGRESSION))
    solver.net.blobs["target"].data[...] = 1000
    solver.step(1)
    assert solver.net.params["y"][1].data == pytest.approx([0.02, 0.02])


def test_training_goes_on_across_devices(bars, device):
    steady, moved = make_solver("momentum: 0.9"), make_solver("momentum: 0.9")
    steady.step(6)
    moved.step(3)
    caffe.set_mode_cpu()
    moved.step(3)
    assert_close(weights_of(moved.net), weights_of(steady.net))


def test_the_logged_loss_is_a_running_mean(in_tmp, capsys):
    solver = make_solver("display: 1 average_loss: 2", [inputs(x=(1,)), layer("Power", "x", "y", "loss_weight: 2")])
    values = iter([1, 3, 7])
    solver.add_callback(lambda: solver.net.blobs["x"].data.fill(next(values)), lambda: None)
    solver.step(3)
    assert [line.split(" = ")[1] for line in capsys.readouterr().err.splitlines() if ", loss" in line] == [
        "2",
        "4",
        "10",
    ]


def test_a_bad_label_stops_the_run_before_the_update(in_tmp, device):
    solver = make_solver(
        layers=[inputs(x=(3, 4), label=(3,)), dense("x", "y", 2), layer("SoftmaxWithLoss", "y label", "loss")]
    )
    solver.step(4)
    solver.net.blobs["label"].data[1] = 2
    with pytest.raises(CaffeError, match="label 2 is outside the range 0 to 1"):
        solver.step(1)
    assert solver.iter == 4


def test_a_stop_takes_effect_after_the_iteration_and_always_leaves_a_snapshot(bars):
    solver = make_solver("max_iter: 100 snapshot_after_train: false")
    solver.after_iteration = lambda: solver.request(
        {2: Request.SNAPSHOT, 4: Request.STOP}.get(solver.iter, Request.NONE)
    )
    solver.solve()
    assert sorted(path.name for path in bars.glob("*.solverstate")) == [f"solver_iter_{n}.solverstate" for n in (3, 5)]


def test_memory_stays_flat(bars, caplog):
    caplog.set_level("WARNING", "caffe.solver")  # pytest keeps each record that it captures.
    solver = make_solver(
        "test_iter: 1 test_interval: 20", classifier(between=layer("BatchNorm", "conv", "conv", name="n"))
    )
    sizes = []
    tracemalloc.start()
    try:
        for _ in range(2):
            solver.step(600)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 600 * 150  # bytes; the interpreter's own tables wander by a fifth of this


@pytest.mark.parametrize("source", SOURCES)
def test_a_dropped_solver_lets_go_of_its_data_at_once(source, bars):
    solver = make_solver("test_iter: 1 test_interval: 1", classifier(source, batch=100))
    gc.disable()
    try:
        solver.step(2)
        sources = [weakref.ref(net.layers[0]) for net in (solver.net, *solver.test_nets)]
        del solver
        assert [source() for source in sources] == [None, None]
    finally:
        gc.enable()
