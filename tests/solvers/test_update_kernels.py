import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_kernels import backend_for, rules
from caffe_kernels.backend import Task
from caffe_kernels.cpu.ops import update as on_cpu
from caffe_kernels.cuda.ops import update as on_gpu
from caffe_kernels.cuda.runtime.nvrtc import machine_code
from caffe_kernels.update import PIECE, HyperparametersOnDevice, ParamArrays, cut, update_plainly
from tests.support import assert_close, host

RULES = [rules.SGD, rules.NESTEROV, rules.ADAGRAD, rules.RMSPROP, rules.ADADELTA, rules.ADAM]
SIZES = st.sampled_from([1, 7, 33, PIECE - 1, PIECE, 3 * PIECE + 5])


def learners(rule, sizes, xp, dtype):
    rng, made = np.random.default_rng(0), []
    for index, size in enumerate(sizes):
        arrays = [xp.asarray(rng.uniform(low, 1, size).astype(np.float32), dtype) for low in (-1, -1, 0, 0)]
        made.append(ParamArrays(*arrays[:3], arrays[1 + rule.accumulators], (index + 1) % 3, index / 2))
    return made


def run(rule, found, all_numbers, clips, device):
    numbers = HyperparametersOnDevice(device, np.dtype(np.float32))
    launches = (on_gpu if device.is_gpu else on_cpu).launches(rule, cut(found), numbers.array, clips)
    program = backend_for(device).program([Task("update", launches)], False, False)
    for each in all_numbers:
        numbers.write(each)
        program.run()


@given(st.sampled_from(RULES), st.lists(SIZES, min_size=1, max_size=4), st.booleans(), st.booleans())
def test_the_kernels_do_what_numpy_does_as_the_numbers_change(device, rule, sizes, clips, keep):
    found, expected = learners(rule, sizes, device.xp, np.float32), learners(rule, sizes, np, np.float64)
    longest = 3 if clips else np.inf
    all_numbers = [
        rules.Hyperparameters(rate, 0.75, 0.875, 0.01, 0.02, 0.03, longest, 0.5, keep) for rate in (0.1, 0.2, 0.05)
    ]
    run(rule, found, all_numbers, clips, device)
    for numbers in all_numbers:
        with np.errstate(divide="ignore"):
            update_plainly(rule, expected, np.array(numbers), clips)
    for own, plain in zip(found, expected, strict=True):
        for name, array, wanted in zip(ParamArrays._fields[:4], own, plain, strict=False):
            assert_close(host(array), wanted, what=name, floor=0.01)


def test_an_accumulator_that_only_decays_reaches_zero(device):
    data, diff, velocity = device.xp.array([[0], [0], [1e-37]], np.float32)
    numbers = rules.Hyperparameters(1, 0.9, 0, 0, 0, 0, np.inf, 1, 0)
    run(rules.SGD, [ParamArrays(data, diff, velocity, velocity, 1, 1)], [numbers] * 200, False, device)
    assert float(velocity[0]) == 0


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.step.__name__)
def test_each_rule_traces_to_cuda_that_compiles(rule):
    pytest.importorskip("cuda.bindings", reason="needs the 'dev' extra, on Linux")
    cubin = machine_code(on_gpu.source(rule) + "static_assert(sizeof(Piece) == 40);", "sm_90")
    assert b".text.update\0" in cubin and b".text.sum_squares\0" in cubin
