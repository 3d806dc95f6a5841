"""Whole nets through `import caffe` and the command: files, changing shapes, public nets, and scaling."""

import functools
import subprocess
import sys
from pathlib import Path

from benchmarks import pycaffe_work
from benchmarks.bench import CAFFE, OURS, Bench, Benchmark, Result
from benchmarks.pycaffe_work import Sampler, timed
from benchmarks.suite.sources import photo
from caffe import TEST, Net, NetSpec
from caffe import layers as L
from caffe_cli.nets.model import load_model
from caffe_cli.options import Request
from caffe_cli.timing.sweep import timed_net

EXAMPLES = Path(__file__).parents[2] / "examples"
IMAGES = 100
TENFOLD = "ten times a tenth"


def benchmarks(corpus: Path | None) -> dict[str, Benchmark]:
    public = sorted(corpus.glob("deploy/*.prototxt")) if corpus else []
    return {
        "files of alexnet": functools.partial(time_files, "alexnet"),
        "files of resnet50": functools.partial(time_files, "resnet50"),
        "first result of lenet": functools.partial(time_first_result, "lenet"),
        "first result of resnet50": functools.partial(time_first_result, "resnet50"),
        f"run on {IMAGES} images": time_run,
        "reshaping to new sizes": functools.partial(time_reshaping, 1),
        "reshaping to repeated sizes": functools.partial(time_reshaping, 0),
        "scaling the batch": functools.partial(time_scaling, {"batch": 4}, {"batch": 40}),
        "scaling the area": functools.partial(time_scaling, {"size": (80, 100)}, {"size": (250, 320)}),
        "scaling the depth": functools.partial(time_scaling, {"blocks": 20}, {"blocks": 200}),
        "scaling the host layers": functools.partial(time_scaling, {"host_layers": 20}, {"host_layers": 200}),
    } | {f"net {path.stem}": functools.partial(time_public_net, path) for path in public}


def time_files(name: str, bench: Bench) -> list[Result]:
    contenders = bench.in_both(pycaffe_work.files, one_image(name, bench), str(bench.folder))
    return bench.measure(contenders, ["save", "save_hdf5", "Net with weights", "load_hdf5"])


def time_first_result(name: str, bench: Bench) -> list[Result]:
    return bench.measure(bench.in_both(pycaffe_work.first_result, one_image(name, bench)))


def one_image(example: str, bench: Bench) -> str:
    request = Request(str(EXAMPLES / f"{example}.prototxt"), batch_size=1)
    return bench.written(load_model(request, "TEST", bench.folder).definition)


def time_run(bench: Bench) -> list[Result]:
    """From the process's start to its exit."""
    request = Request(str(EXAMPLES / "squeezenet.prototxt"), batch_size=10)
    model = load_model(request, "TEST", bench.folder)
    stem, images = bench.saved(model.definition, timed_net(model, request, backward=False)), bench.folder / "images"
    images.mkdir()
    for index in range(IMAGES):
        photo().save(images / f"{index}.jpg", quality=90)
    net, weights, gpu = f"{stem}.prototxt", f"{stem}.caffemodel", [] if bench.gpu is None else [f"--gpu={bench.gpu}"]
    commands = {OURS: ([sys.executable, "-m", "caffe_cli", "run", net, "--weights", weights, images, *gpu], None)}
    if bench.caffe:
        script = Path(__file__).with_name("pycaffe_images.py")
        commands[CAFFE] = [bench.caffe.python, script, net, weights, images], bench.caffe.environment
    run = functools.partial(subprocess.run, check=True, capture_output=True)
    samplers = {name: timed(functools.partial(run, command, env=env)) for name, (command, env) in commands.items()}
    return bench.measure({name: bench.contender(sampler) for name, sampler in samplers.items()})


def time_reshaping(growth: int, bench: Bench) -> list[Result]:
    """A net as small as those that propose faces, so that planning shows."""
    net = NetSpec()
    top = net.data = L.Input(shape={"dim": [1, 3, 12, 12]})
    for index, outputs in enumerate((10, 16, 32)):
        top = L.Convolution(top, num_output=outputs, kernel_size=3, weight_filler={"type": "xavier"})
        top = L.PReLU(top, in_place=True)
        top = top if index else L.Pooling(top, kernel_size=2, stride=2)
    net.boxes = L.Convolution(top, num_output=4, kernel_size=1)
    net.faces = L.Softmax(L.Convolution(top, num_output=2, kernel_size=1))
    return bench.measure(bench.in_both(pycaffe_work.pyramids, bench.written(net.to_proto()), growth))


def time_public_net(path: Path, bench: Bench) -> list[Result]:
    """With random weights. A net with one input gets one image."""
    model = load_model(request := Request(str(path)), "TEST", bench.folder)
    if sum(len(layer.top) for layer in model.definition.layer if not layer.bottom) == 1:
        model = load_model(request := Request(str(path), batch_size=1), "TEST", bench.folder)
    stem = bench.saved(model.definition, timed_net(model, request, backward=False))
    return bench.measure(bench.in_both(pycaffe_work.inference, stem))


def time_scaling(tenth: dict[str, object], whole: dict[str, object], bench: Bench) -> list[Result]:
    small = residual_net(**tenth)
    tenfold = bench.contender(lambda: [10 * ms for ms in small()])
    contenders = {TENFOLD: tenfold, OURS: bench.contender(residual_net(**whole))}
    return bench.measure(contenders, ["first result", "forward", "backward"])


def residual_net(batch: int = 1, size: tuple[int, int] = (28, 28), blocks: int = 4, host_layers: int = 0) -> Sampler:
    """With `host_layers`, the net has that many blocks, and each ends in a Python layer."""
    spec, convolution = NetSpec(), {"num_output": 32, "kernel_size": 3, "pad": 1, "weight_filler": {"type": "xavier"}}
    top = spec.data = L.Input(shape={"dim": [batch, 32, *size]})
    for index in range(host_layers or blocks):
        branch = L.ReLU(L.Scale(L.BatchNorm(L.Convolution(top, **convolution), use_global_stats=False)), in_place=True)
        top = L.Eltwise(top, branch)
        top = L.Python(top, module="caffe_layers.python.sample", layer="Gain", param_str="1") if host_layers else top
        spec[f"block{index}"] = top
    spec.loss = L.Reduction(L.Pooling(top, pool=1, global_pooling=True), loss_weight=1)
    net = Net(definition := spec.to_proto(), TEST)
    filters = next(iter(net.params.values()))[0]  # Reading their diff waits for the GPU.
    return timed(lambda: Net(definition, TEST).forward(), net.forward, lambda: (net.backward(), filters.cpu_diff()))
