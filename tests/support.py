"""Short ways to write nets and to compare arrays."""

from pathlib import Path

import numpy as np

import caffe
from caffe_prototxt.nets import parse_net

ROOT = Path(__file__).parent.parent
FORCE = "force_backward: true"


def inputs(**shapes):
    tops = " ".join(f'top: "{name}"' for name in shapes)
    dims = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return f'layer {{ name: "input" type: "Input" {tops} input_param {{ {dims} }} }}'


def layer(kind, bottoms, tops, more="", name=None):
    """`bottoms` and `tops` are names with spaces between them. The layer is named after its first top."""
    wires = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ name: "{name or [*tops.split(), kind][0]}" type: "{kind}" {" ".join(wires)} {more} }}'


def conv(bottom, top, outputs, more="kernel_size: 3 pad: 1", outer="", name=None):
    fillers = "weight_filler { type: 'xavier' } bias_filler { type: 'gaussian' std: 0.1 }"
    return layer(
        "Convolution", bottom, top, f"{outer} convolution_param {{ num_output: {outputs} {more} {fillers} }}", name
    )


def dense(bottom, top, outputs, outer="", name=None):
    param = f"inner_product_param {{ num_output: {outputs} weight_filler {{ type: 'xavier' }} }}"
    return layer("InnerProduct", bottom, top, f"{outer} {param}", name)


def make_net(*lines, phase=caffe.TEST, **options):
    return caffe.Net(parse_net("\n".join(lines)), phase, **options)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def assert_close(found, expected, tolerance=2e-5, what="", floor=0.0):
    """Relative L2 error. `floor` is a size for each element below which differences are rounding."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert found.shape == expected.shape, what
    error, size = np.linalg.norm((found - expected).ravel()), np.linalg.norm(expected.ravel())
    assert error <= tolerance * max(size, floor * expected.size**0.5), f"{what}: off by {error:.2g} in {size:.2g}"
