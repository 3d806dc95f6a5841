"""BVLC Caffe, or whatever `import caffe` is under some Python, in a process of its own."""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.pycaffe_work import Times

_HERE = Path(__file__).parent


class Refused(Exception):
    """Caffe aborted, as it does on a layer or a field that it lacks."""


class BvlcCaffe:
    def __init__(self, python: str) -> None:
        self.python = python
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment["GLOG_minloglevel"] = "2"
        self._process: subprocess.Popen[str] | None = None
        listing = [python, "-c", "import caffe; print(*caffe.layer_type_list())"]
        self.layer_types = subprocess.check_output(listing, env=self.environment, cwd=_HERE, text=True).split()

    def ask(self, *request: object) -> Times:
        """Start one of `pycaffe_work`'s jobs, or take a "turn" at the last one."""
        self._process = self._process or subprocess.Popen(
            [self.python, _HERE / "pycaffe_work.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self.environment,
            text=True,
        )
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self.close()
            raise Refused
        return json.loads(answer)

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None
