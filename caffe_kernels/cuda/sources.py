"""The CUDA source of each job's kernel, with its struct generated from the job's Python definition."""

import functools
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from caffe_kernels import jobs
from caffe_kernels.cuda import jobs as own_jobs

_FOLDER = Path(__file__).parent
# Every field takes eight bytes, as `jobs.encode` lays them out.
_C_TYPES = {int: "alignas(8) int", float: "alignas(8) float", jobs.Floats: "float*", jobs.Words: "unsigned*"}


class Source(NamedTuple):
    file: str
    function: str
    writes: str  # the job's fields with memory that it writes


SOURCES: dict[type, Source] = {
    jobs.Transpose: Source("movement.cu", "transpose", "y"),
    jobs.Copy: Source("movement.cu", "copy", "y"),
    jobs.Sum: Source("movement.cu", "add", "y"),
    jobs.Finish: Source("channels.cu", "finish", "y"),
    jobs.Moments: Source("channels.cu", "moments", "sums"),
    jobs.Coefficients: Source("channels.cu", "coefficients", "statistics epilogue precision"),
    jobs.GateGradient: Source("channels.cu", "gate_gradient", "gated sums"),
    jobs.ChannelGradients: Source(
        "channels.cu", "channel_gradients", "gamma_diff beta_diff through_mean through_variance"
    ),
    jobs.InputGradient: Source("channels.cu", "input_gradient", "dx"),
    jobs.Pooling: Source("pooling.cu", "pool", "y winners"),
    jobs.PoolingGradient: Source("pooling.cu", "unpool", "dx"),
    jobs.Response: Source("response.cu", "respond", "y"),
    jobs.ResponseGradient: Source("response.cu", "respond_backward", "dx"),
    jobs.Squash: Source("exponential.cu", "squash", "y"),
    jobs.SquashGradient: Source("exponential.cu", "squash_gradient", "dx"),
    jobs.Softmax: Source("exponential.cu", "softmax", "y"),
    jobs.SoftmaxGradient: Source("exponential.cu", "softmax_gradient", "dx"),
    jobs.Evaluate: Source("formula.cu", "evaluate", "y"),
    jobs.Draw: Source("dropout.cu", "draw", "counter"),
    jobs.Thin: Source("dropout.cu", "thin", "y"),
    own_jobs.Depthwise: Source("depthwise.cu", "depthwise", "y"),
    own_jobs.DepthwiseDataGradient: Source("depthwise.cu", "depthwise_data_gradient", "dx"),
    own_jobs.DepthwiseFilterGradient: Source("depthwise.cu", "depthwise_filter_gradient", "partials"),
    own_jobs.Widen: Source("movement.cu", "widen", "y"),
    own_jobs.FitFilters: Source("filters.cu", "fit_filters", "boosts restorers"),
    own_jobs.PackPanels: Source("filters.cu", "pack_panels", "panels"),
    own_jobs.Convolve: Source("convolve.cu", "convolve", "y partials arrivals"),
    own_jobs.Correlate: Source("correlate.cu", "correlate", "partials"),
    own_jobs.AddPartials: Source("movement.cu", "add_partials", "gradient"),
}


def constants_of(job: Any) -> dict[str, int]:
    """The sizes that a job's loops are unrolled for."""
    if isinstance(job, jobs.Response | jobs.ResponseGradient):
        return {"REACH": (job if isinstance(job, jobs.Response) else job.response).reach}
    if SOURCES[type(job)].file == "depthwise.cu":
        sizes = {"KERNEL_H": job.down.kernel, "KERNEL_W": job.across.kernel, "STRIDE_H": job.down.stride}
        return sizes | {"STRIDE_W": job.across.stride, "PAD_W": job.across.pad, "DILATION_W": job.across.dilation}
    if isinstance(job, jobs.Pooling | jobs.PoolingGradient):
        pooling = job if isinstance(job, jobs.Pooling) else job.pooling
        down, across = pooling.down, pooling.across
        small = down.kernel == across.kernel <= 3 and down.stride == across.stride <= 3
        return {"SIDE": down.kernel * small, "STRIDE": down.stride if small else 1}
    if hasattr(job, "tiling"):
        return {name.upper(): int(value) for name, value in job.tiling._asdict().items()}
    return {}


def translation_unit(file: str, **constants: int) -> str:
    """Every file needs the constant WIDTH: the floats that a thread moves at once."""
    structs: dict[type, str] = {}
    for job in SOURCES:
        _declare(job, structs)
    if file == "formula.cu":
        constants |= {"MOST_INSTRUCTIONS": jobs.MOST_INSTRUCTIONS} | {each.name: each.value for each in jobs.Opcode}
    definitions = [f"constexpr int {name} = {value};" for name, value in constants.items()]
    files = ["common.cuh", file]
    if "COLUMNS" in constants:
        definitions += _team_product(constants["COLUMNS"], "f16" if constants["HALF"] else "bf16")
        files.insert(1, "tensor_cores.cuh")
    return "\n".join([*definitions, *structs.values(), *((_FOLDER / name).read_text("utf-8") for name in files)])


@functools.cache
def fingerprint() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_FOLDER.glob("*.cu*")))).hexdigest()


def _team_product(columns: int, kind: str) -> list[str]:
    """Macros for the one instruction whose number of operands goes with the tile's width."""
    count = columns // 2
    sums, left = (",".join(f"%{index}" for index in span) for span in (range(count), range(count, count + 4)))
    operands = f"{{{sums}}}, {{{left}}}, %{count + 4}, 1, 1, 1, 0"
    return [
        f'#define TYPES ".f32.{kind}.{kind}"',
        f'#define TEAM_PRODUCT "wgmma.mma_async.sync.aligned.m64n{columns}k16" TYPES " {operands};"',
        "#define EACH_SUM " + ",".join(f'"+f"(sums[{i // 4}][{i // 2 % 2}][{i % 2}])' for i in range(count)),
    ]


def _declare(kind: type, structs: dict[type, str]) -> str:
    """The C name of a field's type. Structs are added to `structs`, after those that they contain."""
    if kind in _C_TYPES:
        return _C_TYPES[kind]
    if kind not in structs:
        fields = " ".join(f"{_declare(field, structs)} {name};" for name, field in jobs.field_types(kind).items())
        structs[kind] = f"struct {kind.__name__} {{ {fields} }};"
    return kind.__name__
