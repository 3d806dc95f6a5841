"""Tuned code. A binder turns an op into jobs, and a back end (`cpu` or `cuda`) turns jobs into launches."""

from caffe_core import Device, ops
from caffe_kernels.backend import Backend
from caffe_kernels.binders.base import Binder
from caffe_kernels.binders.concat import ConcatBinder, SliceBinder
from caffe_kernels.binders.constant import ConstantBinder
from caffe_kernels.binders.cross_entropy import AccuracyBinder, CrossEntropyBinder
from caffe_kernels.binders.excite import ExcitationBinder
from caffe_kernels.binders.formula import (
    FormulaBinder,
    RowFormulaBinder,
    ScaledFormulaBinder,
    SumFormulaBinder,
    WindowFormulaBinder,
)
from caffe_kernels.binders.fusion import FusionBinder
from caffe_kernels.binders.indexing import GatherBinder, TopKBinder
from caffe_kernels.binders.pooling import MaxPoolWithIndicesBinder, MaxUnpoolBinder, PoolBinder
from caffe_kernels.binders.prologue import PrologueBinder
from caffe_kernels.binders.recurrent import LSTMBinder, MatMulBinder
from caffe_kernels.binders.resample import PickBinder, ResampleBinder
from caffe_kernels.binders.roi_pooling import RoiPoolBinder, SPPBinder
from caffe_kernels.binders.simple import DropoutBinder, LRNBinder, SoftmaxBinder
from caffe_kernels.binders.transpose import TransposeBinder

_BINDERS: dict[type, type[Binder]] = {
    ops.Fusion: FusionBinder,
    ops.Constant: ConstantBinder,
    ops.CrossEntropy: CrossEntropyBinder,
    ops.Slice: SliceBinder,
    ops.Softmax: SoftmaxBinder,
    ops.Dropout: DropoutBinder,
    ops.Excitation: ExcitationBinder,
    ops.Formula: FormulaBinder,
    ops.Accuracy: AccuracyBinder,
    ops.Concat: ConcatBinder,
    ops.Gather: GatherBinder,
    ops.Pick: PickBinder,
    ops.Pool: PoolBinder,
    ops.MaxPoolWithIndices: MaxPoolWithIndicesBinder,
    ops.Prologue: PrologueBinder,
    ops.SPP: SPPBinder,
    ops.TopK: TopKBinder,
    ops.LSTM: LSTMBinder,
    ops.RoiPool: RoiPoolBinder,
    ops.Resample: ResampleBinder,
    ops.ScaledFormula: ScaledFormulaBinder,
    ops.LRN: LRNBinder,
    ops.RowFormula: RowFormulaBinder,
    ops.MatMul: MatMulBinder,
    ops.Transpose: TransposeBinder,
    ops.SumFormula: SumFormulaBinder,
    ops.MaxUnpool: MaxUnpoolBinder,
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
    from caffe_kernels.cpu.ops.suppression import suppress

    return suppress
