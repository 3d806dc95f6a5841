"""Time nets in caffe-py and in its peers, alternating in one process, and print Markdown tables.

    python -m benchmarks.compare [--gpu 0] [--precision tf32 ...] [--peers ...] [--work infer:1 ...] [NET ...]

It exits with 1 if a geometric mean of the speed-ups over the fastest peer is below --target.
"""

import argparse
import itertools
import math
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import pycaffe_work
from benchmarks.bench import CAFFE, OURS, ROUNDS, Bench
from benchmarks.bvlc import BvlcCaffe
from benchmarks.device_lock import DeviceLock
from benchmarks.peers import PEERS, peer_pass
from benchmarks.pycaffe_work import Sampler, timed
from caffe_cli.devices import hardware
from caffe_cli.nets.model import configured, load_model
from caffe_cli.options import Request
from caffe_cli.timing.measuring import Runner
from caffe_cli.timing.sweep import timed_net
from caffe_core import cuda, current_device

EXAMPLES = Path(__file__).parent.parent / "examples"
NETS = ("alexnet", "googlenet", "vgg_a", "resnet50", "mobilenet_v2", "squeezenet")
QUEUED_MS = 20  # of iterations in a GPU's sample, so that starting and waiting do not count


def our_pass(request: Request, train: bool, folder: Path) -> Callable[[], object]:
    """The iteration that `caffe-py time` measures. Its first call plans and tunes."""
    net = timed_net(load_model(request, "TRAIN" if train else "TEST", folder), request, backward=train)
    runner = Runner(net)
    first_run = cache(runner.first_run)
    return lambda: (first_run(), runner.iterate())


def queued(run: Callable[[], object]) -> Sampler:
    """On a GPU, a sample is the mean of several iterations."""

    def several(count: int) -> float:
        torch.cuda.synchronize()
        (milliseconds,) = timed(lambda: ([run() for _ in range(count)], torch.cuda.synchronize()))()
        return milliseconds / count

    count = math.ceil(QUEUED_MS / min(several(1), several(1)))
    return lambda: [several(count)]


def pycaffe_model(request: Request, train: bool, bench: Bench) -> str:
    definition = load_model(request, "TRAIN" if train else "TEST", bench.folder).definition
    definition.layer[-1].loss_weight[:] = [1] if train else []  # Backward starts from a loss.
    return bench.written(definition)


def host_peak(python: str, model: str, train: bool) -> int:
    with closing(BvlcCaffe(python)) as process:
        return round(*process.ask(pycaffe_work.peak_mebibytes.__name__, model, train))


class Result(NamedTuple):
    milliseconds: dict[str, float]
    mebibytes: dict[str, int]  # at the peak: on a GPU beside eager PyTorch's, and on the CPU beside BVLC Caffe's
    device: str


def gpu_peak(name: str, run: Callable[[], object], torch_bytes_before: int) -> int:
    """What the contender's allocator must hold for one more iteration, once it is tuned."""
    pool = cuda.cupy().get_default_memory_pool()
    pool.free_all_blocks()
    torch.cuda.reset_peak_memory_stats()
    run()
    return (pool.total_bytes() if name == OURS else torch.cuda.max_memory_allocated() - torch_bytes_before) >> 20


def compare(options: argparse.Namespace, case: tuple[str, str, Path]) -> Result:
    precision, work, path = case
    train, batch, gpu = work.startswith("train"), int(work.split(":")[1]), options.gpu
    request = Request(model=str(path), gpu=gpu, precision=precision, batch_size=batch)
    peers = [peer for peer in options.peers if peer not in ("onnxruntime", "openvino") or (not train and gpu is None)]
    with configured(request) as folder, current_device().active(), DeviceLock() as lock:
        makers = {OURS: partial(our_pass, request, train, folder)}
        makers |= {peer: partial(peer_pass, peer, path, batch, train, gpu, precision, lock.acquire) for peer in peers}
        allocated = torch.cuda.memory_allocated if gpu is not None else int
        passes, own_bytes, peaks = {}, {}, {}
        for name in sorted(makers, key=lambda name: name == "compile"):  # torch.compile runs as it is made.
            before, passes[name] = allocated(), makers[name]()
            own_bytes[name] = allocated() - before
        lock.acquire()
        for name, run in passes.items():
            before = allocated() - own_bytes[name]
            run()
            if gpu is not None and name in (OURS, "eager"):
                peaks[name] = gpu_peak(name, run, before)
        bench = Bench(folder, gpu, options.seconds / ROUNDS, options.caffe and BvlcCaffe(options.caffe))
        model = pycaffe_model(request, train, bench) if bench.caffe else ""
        with lock.others_paused():
            contenders = {name: bench.contender((timed if gpu is None else queued)(passes[name])) for name in makers}
            (timing,) = bench.measure(contenders | bench.in_caffe(pycaffe_work.iteration, model, train))
        if bench.caffe:
            bench.caffe.close()
            peaks = {OURS: host_peak(sys.executable, model, train), CAFFE: host_peak(options.caffe, model, train)}
        times = {OURS: timing.ms} | timing.peers
        result = Result(times, peaks, hardware.device_facts(current_device())["name"])
    print(precision, work, path.stem, times, peaks, file=sys.stderr, flush=True)
    return result


def print_rows(work: str, results: list[Result]) -> float:
    """Returns the mean speed-up."""
    times = [result.milliseconds for result in results]
    rows = {name: [f"{each[name]:.4g}" for each in times] + [""] for name in times[0]}
    ratios = [min(ms for name, ms in each.items() if name != OURS) / each[OURS] for each in times]
    rows["**speed-up**"] = [f"**{ratio:.2f}**" for ratio in (*ratios, statistics.geometric_mean(ratios))]
    for name in {CAFFE, "eager"} & set(times[0]):
        over = [each[name] / each[OURS] for each in times]
        rows[f"over {name}"] = [f"{ratio:.1f}" for ratio in (*over, statistics.geometric_mean(over))]
    rows |= {f"MiB in {name}": [str(each.mebibytes[name]) for each in results] + [""] for name in results[0].mebibytes}
    for index, (name, cells) in enumerate(rows.items()):
        print("|", "" if index else work.replace(":", ", batch "), "|", name, "|", " | ".join(cells), "|")
    return statistics.geometric_mean(ratios)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", type=Path, default=[EXAMPLES / f"{name}.prototxt" for name in NETS])
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--precision", nargs="+", choices=["fp32", "tf32", "bf16"], default=["fp32"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["eager", "channels_last"])
    parser.add_argument("--caffe", metavar="PYTHON", help="adds BVLC Caffe, under this Python")
    parser.add_argument("--work", nargs="+", help="infer:BATCH or train:BATCH; default infer:1 and a large train")
    parser.add_argument("--seconds", type=float, default=1.0, help="of sampling, for each contender")
    parser.add_argument("--jobs", type=int, default=1, help="nets that may compile while another has the device")
    parser.add_argument("--target", type=float, default=1.0)
    options = parser.parse_args()

    works = options.work or ["infer:1", "train:16" if options.gpu is None else "train:64"]
    cases = list(itertools.product(options.precision, works, options.nets))
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        results = dict(zip(cases, pool.map(partial(compare, options), cases, chunksize=1), strict=True))
    means = []
    for precision in options.precision:
        print(f"\n{results[cases[0]].device}, {precision}, PyTorch {torch.__version__}\n")
        print("| Work | Milliseconds |", " | ".join(path.stem for path in options.nets), "| Geometric mean |")
        print("|---|---|" + "--:|" * (len(options.nets) + 1))
        means += [print_rows(work, [results[precision, work, path] for path in options.nets]) for work in works]
    return int(min(means) < options.target)


if __name__ == "__main__":
    sys.exit(main())
