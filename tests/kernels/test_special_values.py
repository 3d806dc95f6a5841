"""Every built-in case on NaN, infinities, zeros and huge values: its kernel gives what the plain layer gives."""

import numpy as np
import pytest

import caffe
from caffe_cli.checking.subjects import cases_of
from caffe_cli.nets.lone_layer import lone_net
from caffe_cli.nets.random_values import randomize_inputs, randomize_output_diffs, randomize_params
from caffe_core import SyncedMemory
from caffe_layers import LAYER_TYPES
from tests.conformance.procedure import load
from tests.net.test_planning import plan_of
from tests.support import FORCE, conv, inputs, layer, make_net, normal

SPECIAL = {"NaN": np.nan, "inf": np.inf, "-inf": -np.inf, "zero": 0, "huge": 1e30, "-huge": -1e30}
BAND = 256  # bytes


@pytest.fixture
def guard_bands(monkeypatch):
    """Puts NaNs round every buffer, so that a read beyond one spoils a result, and checks that none was written."""
    padded, storage = [], SyncedMemory._storage

    def guarded(memory, device):
        side = "_gpu" if device.is_gpu else "_host"
        if getattr(memory, side) is None:
            padded.append(device.xp.full(memory.size + 2 * BAND, 0xFF, np.uint8))
            setattr(memory, side, padded[-1][BAND:-BAND])
            getattr(memory, side).fill(0)
        return storage(memory, device)

    monkeypatch.setattr(SyncedMemory, "_storage", guarded)
    yield
    assert all((array[:BAND] == 0xFF).all() and (array[-BAND:] == 0xFF).all() for array in padded)


def results(subject, special, part, tuned):
    """The special value replaces a few of the bottoms' data or of the tops' diffs. Zero replaces most."""
    caffe.set_random_seed(0)
    rng = np.random.default_rng(0)
    net = caffe.Net(lone_net(subject.spec, subject.bottoms), subject.spec.phase, tuned=tuned)
    node = net.graph.nodes[-1]
    bottom, top = ([net.blobs[value.name] for value in side] for side in (node.bottoms, node.tops))

    def plant(arrays):
        for array in arrays:
            array.flat[rng.choice(array.size, array.size if special == 0 else 1 + array.size // 50)] = special

    randomize_params(net, rng, only_zeros=False)
    randomize_inputs(net, rng)
    # The other bottoms hold labels and the like, whose range is checked.
    plant(blob.data for index, blob in enumerate(bottom) if part == "data" and node.layer.can_propagate(index))
    net.forward()
    randomize_output_diffs(net, rng)
    plant(blob.diff for blob in top if part == "diff")
    net.backward()
    found = {f"top {index}": blob.data for index, blob in enumerate(top)}
    found |= {f"bottom {index}'s diff": blob.diff for index, blob in enumerate(bottom)}
    return found | {f"parameter {index}'s diff": by_filters(blob.diff) for index, blob in enumerate(node.layer.blobs)}


def by_filters(gradient):
    """A filter's gradient is lost as a whole. Which weights show it depends on whether padding is multiplied."""
    return np.where(np.isfinite(gradient).all(axis=tuple(range(1, gradient.ndim)), keepdims=True), gradient, np.nan)


def differences(found, wanted):
    """Huge terms may cancel, so a huge result is judged beside the largest."""
    sizes = np.where(np.isfinite(wanted), abs(wanted), 0)
    margins = np.where(sizes > 1e20, 2e-5 * sizes.max(), 1e-3)
    differ = ~np.isclose(found, wanted, rtol=1e-3, atol=margins, equal_nan=True)
    return list(zip(found[differ][:3].tolist(), wanted[differ][:3].tolist(), strict=True))


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize(
    ("kind", "param", "wanted"),
    [
        ("ReLU", "", [0, np.inf, 3, 0]),
        ("ReLU6", "", [0, 6, 3, 0]),
        ("Clip", "clip_param { min: 0 max: 5 }", [0, 5, 3, 0]),
    ],
)
def test_rectifiers_of_infinities(device, kind, param, wanted, tuned):
    net = make_net(inputs(x=(1, 4)), layer(kind, "x", "y", param), tuned=tuned)
    assert net.forward(x=np.float32([[-np.inf, np.inf, 3, -1]]))["y"].tolist() == [wanted]


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("distance", [3e19, 3e38])
def test_a_dissimilar_pair_whose_distance_overflows_costs_nothing(device, distance, tuned):
    net = make_net(FORCE, inputs(a=(1, 2), b=(1, 2), same=(1,)), layer("ContrastiveLoss", "a b same", "y"), tuned=tuned)
    with np.errstate(all="ignore"):
        assert net.forward(a=np.float32([[distance, 0]]), b=np.float32([[-distance, 0]]), same=np.zeros(1))["y"] == 0
        assert not net.backward()["a"].any()


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("side", [3, 7])
def test_a_maximums_position_holds_that_maximum(device, side, tuned):
    x = np.random.default_rng(0).choice(np.float32([np.nan, -np.inf, 1]), (2, 8, 9, 9), p=[0.03, 0.9, 0.07])
    param = f"pooling_param {{ kernel_size: {side} pad: 1 }}"
    tops = make_net(inputs(x=x.shape), layer("Pooling", "x", "y where", param), tuned=tuned).forward(x=x)
    positions = tops["where"].reshape(2, 8, -1).astype(int)
    assert positions.min() >= 0
    np.testing.assert_array_equal(np.take_along_axis(x.reshape(2, 8, -1), positions, 2).ravel(), tops["y"].ravel())


@pytest.mark.parametrize("type_name", sorted(name for name, kind in LAYER_TYPES.items() if kind.bottoms[0]))
def test_kernels_agree_with_the_plain_layer(type_name, device, tmp_path, guard_bands):
    faults = []
    for subject in cases_of(type_name, tmp_path):
        for name, special in SPECIAL.items():
            for part in ("data", "diff"):
                with np.errstate(all="ignore"):
                    found, wanted = (results(subject, special, part, tuned) for tuned in (True, False))
                for key in wanted:
                    if pairs := differences(found[key], wanted[key]):
                        faults.append(f"{subject.spec.name}, {name} in {part}: {key} {pairs}")
    assert not faults, "\n".join(faults)


RELU = layer("ReLU", "y", "y", name="act")
FUSIONS = {
    "convolution and ReLU": [conv("x", "y", 8), RELU],
    "sum and ReLU6": [layer("Eltwise", "x other", "y"), layer("ReLU6", "y", "y", name="act")],
    "ReLU and sum": [layer("ReLU", "x", "a"), layer("Eltwise", "a other", "y")],
    "BatchNorm, Scale and ReLU": [layer("BatchNorm", "x", "n"), layer("Scale", "n", "y"), RELU],
}


@pytest.mark.parametrize("special", SPECIAL)
@pytest.mark.parametrize("name", FUSIONS)
def test_fusions_agree_with_the_plain_layers(name, special, device, guard_bands):
    text = "\n".join([FORCE, inputs(x=(2, 8, 6, 6), other=(2, 8, 6, 6)), *FUSIONS[name]])
    nets = [load(text, tuned=tuned) for tuned in (True, False)]
    with np.errstate(all="ignore"):
        for net in nets:
            net.blobs["x"].data[1, 2, 3, 4] = SPECIAL[special]
            net.forward()
            net.backward(**dict.fromkeys(net.outputs, normal(2, 8, 6, 6)))
        assert max(len(bound.step.nodes) for bound in plan_of(nets[0]).steps) == len(FUSIONS[name])
        assert not differences(*(net.blobs["y"].data for net in nets))
        assert not differences(*(net.blobs["x"].diff for net in nets))
