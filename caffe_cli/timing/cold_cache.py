"""--cold-cache: timing each step with none of its data in the processor's caches."""

import weakref

from caffe.plan import Plan
from caffe.plan.bind import BoundStep
from caffe_cli.devices.probes import probes_for
from caffe_cli.timing.rows import Stage
from caffe_core import Device
from caffe_core.blob import Part
from caffe_kernels import backend_for
from caffe_kernels.backend import Program, Task


class ColdCache:
    """Flushes the caches before every step. Once per plan would not do, since copying a plan's inputs caches them."""

    def __init__(self, device: Device, debug: bool) -> None:
        probes = probes_for(device)
        with device.active():
            self.evict = probes.traffic(probes.eviction_bytes()).run
        self._backend, self._debug = backend_for(device), debug
        self._programs: weakref.WeakKeyDictionary[Plan, dict[Part, Program]] = weakref.WeakKeyDictionary()

    def run_timed(self, stage: Stage, part: Part) -> dict[BoundStep, float]:
        if not isinstance(stage, Plan):
            self.evict()
            return stage.run_timed(part)
        work = {bound: bound.forward if part == "data" else bound.backward for bound in stage.steps}
        working = [bound for bound in stage.steps[:: 1 if part == "data" else -1] if work[bound]]
        programs = self._programs.setdefault(stage, {})
        if part not in programs:
            eviction = Task("emptying the caches", [self.evict])
            tasks = [task for bound in working for task in (eviction, Task(bound.step.label, work[bound]))]
            programs[part] = self._backend.program(tasks, True, self._debug)
        programs[part].run()
        return dict(zip(working, programs[part].task_milliseconds()[1::2], strict=True))
