"""BVLC Caffe, or whatever `import caffe` is under some Python, in a process of its own."""

import json
import os
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, check_output

from benchmarks.pycaffe_work import Times

_HERE = Path(__file__).parent


class Refused(Exception):
    """Caffe aborted, as it does on a layer or a field that it lacks."""


class BvlcCaffe:
    def __init__(self, python: str) -> None:
        self.python = python
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment["GLOG_minloglevel"] = "2"
        self._process: Popen[str] | None = None
        listing = [python, "-c", "import caffe; print(*caffe.layer_type_list())"]
        self.layer_types = check_output(listing, env=self.environment, cwd=_HERE, text=True).split()

    def ask(self, *request: object) -> Times:
        """Start one of `pycaffe_work`'s functions, by name and arguments, or "sample" the last one for some seconds."""
        if not self._process:
            command = [self.python, _HERE / "pycaffe_work.py"]
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=self.environment, text=True)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            self.close()
            raise Refused
        return json.loads(answer)

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None
