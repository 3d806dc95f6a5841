"""Time every layer type, files, reshaping, public nets and scaling, and list the results from the worst up.

    python -m benchmarks.suite [--gpu ID] [--caffe PYTHON] [--corpus FOLDER] [--json FILE] [NAME ...]

All is float32 and on the same values, and the contenders alternate. A figure is a median in milliseconds.

A layer's figure is its own row in `caffe-py time`: no Python call, and no copies at the plan's ends, which a layer
inside a net does not have. On a GPU that row is timed by events in a CUDA graph. Caffe's figure includes one call from
Python. PyTorch's is that of its better layout, and includes eager dispatch, and autograd for backward. It does not
add to the parameters' gradients, and may pass a gradient on without copying it.

Nets go through the same lines of pycaffe on both sides, with their inputs and outputs on the host.
Scaling has no peer: it is compared with ten times the time of a net that has a tenth of the work.
"""

import argparse
import dataclasses
import fnmatch
import importlib.util
import json
import sys
from pathlib import Path

from benchmarks.bench import CAFFE, Bench, Benchmark, Result
from benchmarks.bvlc import BvlcCaffe
from benchmarks.suite import layers, nets, sources
from benchmarks.suite.layer_cases import LAYER_CASES, NOT_TIMED
from caffe_cli.nets.model import configured
from caffe_cli.options import Request
from caffe_layers import LAYER_TYPES


def all_benchmarks(corpus: Path | None) -> dict[str, Benchmark]:
    """Each name starts with its group's."""
    timed = {name.split()[0] for name in (*LAYER_CASES, *sources.SOURCE_CASES)}
    if missing := sorted(LAYER_TYPES.keys() - timed - NOT_TIMED.keys()):
        raise SystemExit(f"these layer types have no case, and no reason in NOT_TIMED: {', '.join(missing)}")
    groups = {"layer ": layers.benchmarks(), "data ": sources.benchmarks(), "": nets.benchmarks(corpus)}
    return {group + name: benchmark for group, benchmarks in groups.items() for name, benchmark in benchmarks.items()}


def attempt(name: str, benchmark: Benchmark, bench: Bench) -> list[Result]:
    print(name, file=sys.stderr, flush=True)
    try:
        return [dataclasses.replace(each, name=f"{name}, {each.name}".rstrip(", ")) for each in benchmark(bench)]
    except Exception as error:
        return [Result(name, error=" ".join(f"{type(error).__name__}: {error}".split())[:200])]


def table(results: list[Result]) -> str:
    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:.3g}" if value < 1000 else f"{value:.0f}"

    lines = ["| Work | caffe-py | BVLC Caffe | Other peer | Speed-up | |", "|---|--:|--:|--:|--:|---|"]
    for each in results:
        others = {name: ms for name, ms in each.peers.items() if name != CAFFE}
        best = min(others, key=others.__getitem__, default="")
        figures = map(cell, (each.ms, each.peers.get(CAFFE), others.get(best), each.speed_up))
        lines.append(f"| {each.name} | {' | '.join(figures)} | {each.error or best} |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only work whose name starts so; globs work")
    parser.add_argument("--gpu", type=int, metavar="ID")
    parser.add_argument("--caffe", metavar="PYTHON", help="a Python that has BVLC Caffe, which runs on the CPU")
    parser.add_argument("--corpus", type=Path, metavar="FOLDER", help="also time FOLDER/deploy/*.prototxt")
    parser.add_argument("--no-torch", action="store_true", help="leave PyTorch out, even if it is installed")
    parser.add_argument("--seconds", type=float, default=Bench.seconds, help="for each contender in each round")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument("--list", action="store_true", help="only print the names")
    options = parser.parse_args(arguments)
    available, patterns = all_benchmarks(options.corpus), options.names or [""]
    names = [name for name in available if any(fnmatch.fnmatchcase(name, f"{pattern}*") for pattern in patterns)]
    if not names:
        parser.error("no work has such a name; see --list")
    if options.list:
        print("\n".join(names))
        return 0
    torch = not options.no_torch and bool(importlib.util.find_spec("torch"))
    with configured(Request(gpu=options.gpu)) as folder:
        bench = Bench(folder, options.gpu, options.seconds, options.caffe and BvlcCaffe(options.caffe), torch)
        results = [result for name in names for result in attempt(name, available[name], bench)]
        if bench.caffe:
            bench.caffe.close()
    results.sort(key=lambda each: (not each.error, each.speed_up or float("inf"), -(each.ms or 0)))
    print(table(results))
    if options.json:
        rows = [dataclasses.asdict(each) | {"speed_up": each.speed_up} for each in results]
        options.json.write_text(json.dumps(rows, indent=1))
    return int(any(each.error for each in results))


if __name__ == "__main__":
    sys.exit(main())
