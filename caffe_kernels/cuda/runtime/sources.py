"""The CUDA source of each job's kernel, with its struct generated from the job's Python definition."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from caffe_core.precision import BFLOAT16
from caffe_kernels import jobs
from caffe_kernels.cuda.conv import jobs as own_jobs
from caffe_kernels.encoding import field_types, leaves

_MOST_FOR_A_THREAD = 25  # places in a window
_ENOUGH_FOR_THE_CARD = 1 << 20  # results, if each has its own thread
FILES = {path.name: path for path in sorted(Path(__file__).parents[1].rglob("*.cu*"))}
# Every field takes eight bytes, as `encoding.encode` lays them out.
_C_TYPES: dict[Any, str] = {
    int: "alignas(8) int",
    float: "alignas(8) float",
    jobs.Floats: "float*",
    jobs.Words: "unsigned*",
    jobs.Values: "Value*",
    jobs.OtherValues: "OtherValues*",
}


class Source(NamedTuple):
    file: str
    function: str
    writes: str  # the job's fields with memory that it writes


SOURCES: dict[type, Source] = {
    jobs.Transpose: Source("movement.cu", "transpose", "y"),
    jobs.Copy: Source("movement.cu", "copy", "y"),
    jobs.Sum: Source("movement.cu", "add", "y"),
    jobs.ApplyEpilogue: Source("channels.cu", "finish", "y"),
    jobs.Moments: Source("channels.cu", "moments", "sums"),
    jobs.Coefficients: Source("channels.cu", "coefficients", "statistics epilogue precision"),
    jobs.ActivationGradient: Source("channels.cu", "gate_gradient", "gated sums"),
    jobs.ChannelGradients: Source(
        "channels.cu", "channel_gradients", "gamma_diff beta_diff through_mean through_variance"
    ),
    jobs.InputGradient: Source("channels.cu", "input_gradient", "dx"),
    jobs.Pooling: Source("pooling.cu", "pool", "y argmax"),
    jobs.PoolingGradient: Source("pooling.cu", "unpool", "dx"),
    jobs.Scatter: Source("scatter.cu", "scatter", "y bad_index"),
    jobs.RoiPool: Source("roi_pooling.cu", "pool_regions", "y argmax bad_index"),
    jobs.RoiPoolGradient: Source("roi_pooling.cu", "region_gradient", "dx"),
    jobs.TopK: Source("indexing.cu", "rank_rows", "indices values"),
    jobs.Gather: Source("indexing.cu", "take_rows", "y bad_index"),
    jobs.ScatterAdd: Source("indexing.cu", "add_to_rows", "table"),
    jobs.Lrn: Source("lrn.cu", "respond", "y"),
    jobs.LrnGradient: Source("lrn.cu", "respond_backward", "dx"),
    jobs.Softmax: Source("softmax.cu", "softmax", "y"),
    jobs.SoftmaxGradient: Source("softmax.cu", "softmax_gradient", "dx"),
    jobs.PartialLosses: Source("cross_entropy.cu", "tally_losses", "partials"),
    jobs.TotalLoss: Source("cross_entropy.cu", "total_loss", "divisor bad_index loss"),
    jobs.LossGradient: Source("cross_entropy.cu", "loss_gradient", "dx"),
    jobs.Evaluate: Source("formula.cu", "evaluate", "y"),
    jobs.Excitation: Source("excite.cu", "weigh", "y"),
    jobs.FactorGradient: Source("excite.cu", "factor_gradient", "gradient"),
    jobs.Resample: Source("resample.cu", "blend", "y"),
    jobs.LstmCell: Source("lstm.cu", "remember", "gates c h"),
    jobs.LstmCellGradient: Source("lstm.cu", "remember_gradient", "dc d_gates d_recurrent_term"),
    jobs.AdvanceCounter: Source("dropout.cu", "draw", "counter"),
    jobs.Dropout: Source("dropout.cu", "thin", "y"),
    own_jobs.Depthwise: Source("depthwise.cu", "depthwise", "y"),
    own_jobs.DepthwiseWeightGradient: Source("depthwise_weight_gradient.cu", "depthwise_filter_gradient", "partials"),
    own_jobs.Widen: Source("movement.cu", "widen", "y"),
    own_jobs.FitTerms: Source("filters.cu", "fit_terms", "weights.term_scales"),
    own_jobs.CompareTerms: Source("filters.cu", "compare_terms", "weights.term_scales"),
    own_jobs.FitFilters: Source("filters.cu", "fit_filters", "restorers"),
    own_jobs.PackFilters: Source("filters.cu", "pack_filters", "packed"),
    own_jobs.Convolve: Source("convolve.cu", "convolve", "y partials arrivals"),
    own_jobs.WeightGradient: Source("weight_gradient.cu", "correlate", "partials column_sums"),
    own_jobs.AddPartials: Source("movement.cu", "add_partials", "gradient"),
}


def source_of(job: Any) -> Source:
    source = SOURCES[type(job)]
    if isinstance(job, own_jobs.WeightGradient) and job.constants.numbers.narrow:
        return source._replace(file="weight_gradient_bf16.cu")
    return source


def constants_of(job: Any) -> dict[str, int]:
    """The types that a job's code is compiled for, and the sizes that its loops are unrolled for."""
    constants = {"NARROW": _holds_narrow(job, jobs.Values), "NARROW_FOREIGN": _holds_narrow(job, jobs.OtherValues)}
    if isinstance(job, jobs.Lrn | jobs.LrnGradient):
        constants["RADIUS"] = (job if isinstance(job, jobs.Lrn) else job.response).radius
    if isinstance(job, jobs.Pooling | jobs.PoolingGradient):
        constants |= pooling_constants(job)
    if not isinstance(job, jobs.Transpose | jobs.Copy | jobs.ApplyEpilogue):  # One module then serves a whole file.
        constants["NARROW_FOREIGN"] = constants["NARROW"]
    constants |= {name.upper(): value for name, _, value in leaves(getattr(job, "constants", ()))}
    return {name: int(value) for name, value in constants.items()}


def pooling_constants(job: jobs.Pooling | jobs.PoolingGradient) -> dict[str, int]:
    pooling = job if isinstance(job, jobs.Pooling) else job.pooling
    down, across = pooling.down, pooling.across
    small = down.kernel == across.kernel <= 3 and down.stride == across.stride <= 3
    is_large = down.kernel * across.kernel > _MOST_FOR_A_THREAD
    is_sparse = pooling.rows * pooling.channels < _ENOUGH_FOR_THE_CARD
    side, stride, patch = (down.kernel, down.stride, max(down.stride, 2)) if small else (0, 1, 1)
    return {
        "SIDE": side,
        "STRIDE": stride,
        "PATCH": patch,
        "AVERAGE": pooling.average,
        "SHARED": is_large and is_sparse,
        "FEW_PLACES": down.kernel * across.kernel <= jobs.PLACES_IN_A_BYTE and not pooling.gives_indices,
        "LOCATES": pooling.gives_indices,
        "BY_MAXIMA": isinstance(job, jobs.PoolingGradient) and job.masks and pooling.x is None,
    }


def _holds_narrow(job: Any, wanted: object) -> int:
    return any(kind == wanted and value is not None and value.dtype == BFLOAT16 for _, kind, value in leaves(job))


def translation_unit(file: str, preamble: str = "", **constants: int) -> str:
    """Every file needs the constants NARROW, NARROW_FOREIGN and WIDTH: the values that a thread moves at once."""
    definitions = [f"constexpr int {name} = {value};" for name, value in constants.items()]
    for name, flag in (("Value", "NARROW"), ("OtherValues", "NARROW_FOREIGN")):
        definitions.append(f"using {name} = {'unsigned short' if constants[flag] else 'float'};")
    if "FEW_PLACES" in constants:
        definitions.append(f"using Place = {'unsigned char' if constants['FEW_PLACES'] else 'float'};")
    if columns := constants.get("COLUMNS"):
        definitions += _team_products(columns, "f16" if constants["HALF"] else "bf16")
    structs: dict[type, str] = {}
    for job in SOURCES:
        _declare(job, structs)
    return "\n".join([*definitions, *structs.values(), _text("common.cuh"), preamble, _text(file)])


def _text(file: str) -> str:
    """With the files that it includes written out, so that the cache's key covers them."""
    return re.sub(r'#include "(.*)"', lambda found: _text(found[1]), FILES[file].read_text("utf-8"))


@functools.cache
def fingerprint() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in FILES.values())).hexdigest()


def _team_products(columns: int, kind: str) -> list[str]:
    """Macros for the one instruction whose number of operands goes with the tile's width."""
    count = columns // 2
    sums, (a, b, c, d, e) = ",".join(f"%{index}" for index in range(count)), (f"%{count + i}" for i in range(5))
    product = f'"wgmma.mma_async.sync.aligned.m64n{columns}k16" TYPES " {{{sums}}}'
    return [
        f'#define TYPES ".f32.{kind}.{kind}"',
        f'#define PRODUCT_FROM_REGISTERS {product}, {{{a},{b},{c},{d}}}, {e}, 1, 1, 1, 0;"',
        f'#define PRODUCT_FROM_SHARED {product}, {a}, {b}, 1, 1, 1, {c}, {c};"',
        "#define EACH_SUM " + ",".join(f'"+f"(sums[{i // 4}][{i // 2 % 2}][{i % 2}])' for i in range(count)),
    ]


def _declare(kind: type, structs: dict[type, str]) -> str:
    """The C name of a field's type. Structs are added to `structs`, after those that they contain."""
    if kind in _C_TYPES:
        return _C_TYPES[kind]
    if kind not in structs:
        fields = " ".join(f"{_declare(field, structs)} {name};" for name, field in field_types(kind).items())
        structs[kind] = f"struct {kind.__name__} {{ {fields} }};"
    return kind.__name__
