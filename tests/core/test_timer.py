import time

import pytest

import caffe


def test_a_timer_lies_between_its_work_and_the_clock_around_it(device):
    before = time.perf_counter()
    with caffe.Timer() as timer:
        device.synchronize()
        time.sleep(0.02)
    elapsed = timer.milliseconds()
    assert 19 <= elapsed <= (time.perf_counter() - before) * 1e3
    assert timer.seconds() == pytest.approx(elapsed / 1e3)


def test_reading_a_timer_stops_it(device):
    timer = caffe.Timer()
    assert timer.milliseconds() == 0
    timer.start()
    assert timer.running
    assert timer.milliseconds() == timer.milliseconds() and not timer.running
