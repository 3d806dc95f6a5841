"""The library leaves the settings of the program that imports it as they were."""

import gc
import json
import os
import platform
import subprocess
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import caffe
from caffe_core.overrides import collection_paused
from caffe_core.threads import blas_on_one_thread
from caffe_prototxt.nets import parse_net
from tests.solvers.support import start
from tests.support import inputs, layer, make_net

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It looks into glibc's state.")


def output_of(*program, **options):
    process = start(program=program, stdout=subprocess.PIPE, **options)
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(output)


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def after_training(request, tmp_path_factory):
    return output_of("-m", "tests.pycaffe.host_program", request.param, cwd=tmp_path_factory.mktemp("host"))


@needs_glibc
def test_importing_and_training_change_no_setting(after_training):
    assert after_training["changed"] == {}


@needs_glibc
def test_importing_and_training_leave_mallocs_threshold(after_training):
    assert after_training["large blocks are mapped"]


@needs_glibc
def test_the_temporaries_of_a_plain_layer_stop_causing_page_faults():
    script = """
import resource
from tests.support import FORCE, inputs, layer, make_net
net = make_net(FORCE, inputs(x=(4, 64, 56, 56)), layer("LRN", "x", "y"), tuned=False)
for _ in range(5):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    net.forward()
    net.backward()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert output_of("-c", script) < 500  # With malloc's usual trimming there are thousands.


def test_a_deep_net_is_built_without_repeated_collections():
    definition = parse_net(inputs(x=(1, 2)) + "".join(layer("Scale", "x", "x", name=f"s{n}") for n in range(500)))
    phases = []
    gc.callbacks.append(note := lambda phase, info: phases.append(phase))
    try:
        caffe.Net(definition, caffe.TEST)
    finally:
        gc.callbacks.remove(note)
    assert phases.count("start") <= 2  # one that was due before, and one when it resumes


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_by_a_net_that_fails(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(caffe.CaffeError, match="unknown bottom"):
            make_net(layer("ReLU", "absent", "y"))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def collector():
    return gc.isenabled(), gc.get_threshold()


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture(params=[(collection_paused, collector), (blas_on_one_thread, blas_threads)], ids=["collector", "blas"])
def override_and_setting(request):
    with threadpool_limits(3, "blas"):
        yield request.param


def test_overrides_may_overlap_without_nesting(override_and_setting):
    override, setting = override_and_setting
    before, blocks = setting(), [override(), override()]
    for block in blocks:
        block.__enter__()
    assert setting() != before
    for block in blocks:
        block.__exit__(None, None, None)
    assert setting() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_a_child_does_not_inherit_another_threads_override(override_and_setting):
    override, setting = override_and_setting
    before, barrier = setting(), threading.Barrier(2)
    thread = threading.Thread(target=override()(lambda: (barrier.wait(), barrier.wait())))
    thread.start()
    barrier.wait()
    if not (child := os.fork()):
        os._exit(setting() != before)
    barrier.wait()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_what_the_program_sets_during_an_override_stays():
    thresholds = gc.get_threshold()
    try:
        with threadpool_limits(3, "blas"):
            with collection_paused(), blas_on_one_thread():
                gc.disable()
                gc.set_threshold(123)
                threadpool_limits(2, "blas")
            assert (gc.isenabled(), gc.get_threshold()[0], blas_threads()) == (False, 123, {2})
    finally:
        gc.enable()
        gc.set_threshold(*thresholds)
