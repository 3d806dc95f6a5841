"""Tuned code. A binder turns an op into jobs, and a back end (`cpu` or `cuda`) turns jobs into launches."""

from caffe_core import Device, ops
from caffe_kernels.backend import Backend
from caffe_kernels.binders.base import Binder
from caffe_kernels.binders.chain import ChainBinder
from caffe_kernels.binders.choosing import LookupBinder, RankBinder
from caffe_kernels.binders.constant import ConstantBinder
from caffe_kernels.binders.cross_entropy import CrossEntropyBinder, HitsBinder
from caffe_kernels.binders.cutting import CutBinder, JoinBinder
from caffe_kernels.binders.excite import ExciteBinder
from caffe_kernels.binders.formula import (
    FormulaBinder,
    RescaledBinder,
    RowFormulaBinder,
    TotalBinder,
    WindowFormulaBinder,
)
from caffe_kernels.binders.pooling import LocatingBinder, PoolBinder, UnpoolBinder
from caffe_kernels.binders.prologue import PrologueBinder
from caffe_kernels.binders.regions import PyramidBinder, RegionBinder
from caffe_kernels.binders.resample import PickBinder, ResampleBinder
from caffe_kernels.binders.sequences import RecurrenceBinder, RowGemmBinder, SimpleRecurrenceBinder
from caffe_kernels.binders.simple import DistributeBinder, DropBinder, ResponseNormBinder
from caffe_kernels.binders.swap import SwapBinder

_BINDERS: dict[type, type[Binder]] = {
    ops.Chain: ChainBinder,
    ops.Constant: ConstantBinder,
    ops.CrossEntropy: CrossEntropyBinder,
    ops.Cut: CutBinder,
    ops.Distribute: DistributeBinder,
    ops.Drop: DropBinder,
    ops.Excite: ExciteBinder,
    ops.Formula: FormulaBinder,
    ops.Hits: HitsBinder,
    ops.Join: JoinBinder,
    ops.Lookup: LookupBinder,
    ops.Pick: PickBinder,
    ops.Pool: PoolBinder,
    ops.PoolAndLocate: LocatingBinder,
    ops.Prologue: PrologueBinder,
    ops.Pyramid: PyramidBinder,
    ops.Rank: RankBinder,
    ops.Recurrence: RecurrenceBinder,
    ops.RegionPool: RegionBinder,
    ops.Resample: ResampleBinder,
    ops.Rescaled: RescaledBinder,
    ops.ResponseNorm: ResponseNormBinder,
    ops.RowFormula: RowFormulaBinder,
    ops.RowGemm: RowGemmBinder,
    ops.SimpleRecurrence: SimpleRecurrenceBinder,
    ops.Swap: SwapBinder,
    ops.Total: TotalBinder,
    ops.Unpool: UnpoolBinder,
    ops.WindowFormula: WindowFormulaBinder,
}


def binder_for(op: ops.Op) -> type[Binder] | None:
    """The binder that accepts an op, if there is one."""
    binder = _BINDERS.get(type(op))
    return binder if binder and binder.accepts(op) else None


def backend_for(device: Device) -> Backend:
    """Imported on demand, since each back end's libraries are slow to load."""
    if device.is_gpu:
        from caffe_kernels import cuda

        return cuda
    from caffe_kernels import cpu

    return cpu


def host_suppressor() -> ops.Suppressor:
    from caffe_kernels.cpu.suppression import suppress

    return suppress
