"""Time nets in caffe-py and in its peers, taking turns in one process, and print a Markdown table.

    python benchmarks/compare.py [--gpu 0] [--precision tf32] [--peers ...] [--work infer:1 ...] [NET ...]

It exits with 1 if a geometric mean of the speed-ups over the fastest peer is below --target.
"""

import argparse
import gc
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from peers import PEERS, peer_pass, pycaffe_pass

from caffe_cli import hardware
from caffe_cli.model import configured, load_model
from caffe_cli.options import Request
from caffe_cli.timed_net import timed_net
from caffe_cli.timing import Runner
from caffe_core import Timer, current_device

EXAMPLES = Path(__file__).parent.parent / "examples"
NETS = ("alexnet", "googlenet", "vgg_a", "resnet50", "mobilenet_v2", "squeezenet")
OURS, CAFFE = "caffe-py", "BVLC Caffe"
TURNS = 3


def our_pass(request: Request, train: bool, folder: Path) -> Callable[[], object]:
    """The iteration that `caffe-py time` measures."""
    net = timed_net(load_model(request, "TRAIN" if train else "TEST", folder), request, backward=train)
    runner = Runner(net)
    runner.first_run()
    return runner.iterate


def medians(passes: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    on_gpu = current_device().is_gpu
    queued, wait = (10, torch.cuda.synchronize) if on_gpu else (1, lambda: None)

    def sample(run: Callable[[], object]) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(queued):
            run()
        wait()
        return (time.perf_counter() - start) * 1e3 / queued

    samples: dict[str, list[float]] = {name: [] for name in passes}
    for _ in range(TURNS):
        for name, run in passes.items():
            time.sleep(0 if on_gpu else 0.3)  # The last contender's threads stop spinning.
            sample(run)
            end = time.perf_counter() + seconds / TURNS
            samples[name].append(sample(run))
            while time.perf_counter() < end:
                samples[name].append(sample(run))
    return {name: statistics.median(values) for name, values in samples.items()}


def compare(path: Path, work: str, options: argparse.Namespace) -> dict[str, float]:
    kind, batch = work.split(":")
    train, gpu, precision = kind == "train", options.gpu, options.precision
    request = Request(model=str(path), gpu=gpu, precision=precision, batch_size=int(batch))
    peers = [peer for peer in options.peers if peer not in ("onnxruntime", "openvino") or (not train and gpu is None)]
    with configured(request) as folder, current_device().active():
        makers = {OURS: partial(our_pass, request, train, folder)}
        makers |= {peer: partial(peer_pass, peer, path, int(batch), train, gpu, precision) for peer in peers}
        if options.caffe:
            makers[CAFFE] = partial(pycaffe_pass, options.caffe, path, int(batch), train, folder)
        passes, setups = {}, {}
        for name, make in makers.items():
            with Timer() as timer:
                passes[name] = make()
                passes[name]()
            setups[name] = timer.seconds()
        results = medians(passes, options.seconds)
    summary = ", ".join(f"{name} {ms:.4g} ms after {setups[name]:.0f} s of set-up" for name, ms in results.items())
    print(f"{path.stem} {work}: {summary}", file=sys.stderr, flush=True)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", type=Path, default=[EXAMPLES / f"{name}.prototxt" for name in NETS])
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--precision", choices=["fp32", "tf32", "bf16"], default="fp32")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["eager", "channels_last"])
    parser.add_argument("--caffe", metavar="PYTHON", help="adds BVLC Caffe, under this Python")
    parser.add_argument("--work", nargs="+", help="infer:BATCH or train:BATCH; default infer:1 and a large train")
    parser.add_argument("--seconds", type=float, default=1.0, help="of sampling, for each contender")
    parser.add_argument("--target", type=float, default=1.0)
    options = parser.parse_args()

    print("| Work | Milliseconds |", " | ".join(path.stem for path in options.nets), "| Geometric mean |")
    print("|---|---|" + "--:|" * (len(options.nets) + 1))
    means = []
    for work in options.work or ["infer:1", "train:16" if options.gpu is None else "train:64"]:
        results = []
        for path in options.nets:
            results.append(compare(path, work, options))
            gc.collect()
        rows = {name: [f"{result[name]:.4g}" for result in results] + [""] for name in results[0]}
        ratios = [min(ms for name, ms in result.items() if name != OURS) / result[OURS] for result in results]
        means.append(statistics.geometric_mean(ratios))
        rows["**speed-up**"] = [f"**{ratio:.2f}**" for ratio in (*ratios, means[-1])]
        if options.caffe:
            ratios = [result[CAFFE] / result[OURS] for result in results]
            rows["over BVLC Caffe"] = [f"{ratio:.1f}" for ratio in (*ratios, statistics.geometric_mean(ratios))]
        for index, (name, cells) in enumerate(rows.items()):
            print(
                "|", "" if index else work.replace(":", ", batch "), "|", name, "|", " | ".join(cells), "|", flush=True
            )
    print(f"\n{hardware.device_facts(current_device())['name']}, {options.precision}, PyTorch {torch.__version__}")
    return int(min(means) < options.target)


if __name__ == "__main__":
    sys.exit(main())
