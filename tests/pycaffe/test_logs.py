import re

import caffe


def test_the_log(capsys):
    for level in (1, 0):
        caffe.init_log(level)
        caffe.log(f"at level {level}")
    assert re.fullmatch(r"I\d{4} [\d:. ]+ test_logs.py:\d+\] at level 0\n", capsys.readouterr().err)
