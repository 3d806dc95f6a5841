"""`run --blob` with globs, and `compare` on its files."""

import csv
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from caffe_cli.inputs.differences import difference
from tests.support import dense, inputs, layer, make_net, normal

pytestmark = pytest.mark.usefixtures("in_tmp")
NET = (
    inputs(x=(2, 4)),
    dense("x", "z/first", 4),
    dense("z/first", "/m[0]", 4),
    dense("/m[0]", "z/again", 4),
    dense("z/again", "m0", 4),
    layer("TanH", "m0", "m0", name="tanh"),
)


def saved(a, b):
    np.savez("a.npz", **a)
    np.savez("b.npz", **b)
    return "compare", "a.npz", "b.npz"


@pytest.fixture
def run(cli, model):
    """Runs NET with the right weights, or with those of a fault in its second layer."""
    net = make_net(*NET)
    net.save("right.caffemodel")
    net.params["/m[0]"][0].data[1, 1] += 0.5
    net.save("wrong.caffemodel")
    np.save("x.npy", normal(2, 4))

    def run(weights, output, *blobs):
        chosen = [word for blob in blobs for word in ("--blob", blob)]
        cli("run", model(*NET), "x.npy", "--weights", f"{weights}.caffemodel", "--output", output, *chosen)
        return output

    return run


def test_globs_choose_blobs_in_the_nets_order_and_an_exact_name_wins(run):
    assert list(np.load(run("right", "y.npz", "m0", "z/*"))) == ["z/first", "z/again", "m0"]
    assert list(np.load(run("right", "y.npz", "/m[0]"))) == ["/m[0]"]


@pytest.mark.parametrize(("a", "b"), [("npz", "npz"), ("h5", "h5"), ("h5", "npz"), ("npz", "h5")])
def test_a_planted_fault_is_named(run, report, a, b):
    files = run("right", f"a.{a}", "*"), run("wrong", f"b.{b}", "*")
    document = report("compare", *files, "--fail-above", 0.1, status=1)
    assert [row["name"].strip("/") for row in document["blobs"]] == ["x", "z/first", "m[0]", "z/again", "m0"]
    assert document["first_above"].strip("/") == "m[0]" and document["blobs"][2]["worst"]["index"][1] == 1


def test_more_blobs_are_stored_than_files_may_be_open(cli, model):
    resource = pytest.importorskip("resource")
    net = model(inputs(b0=(1, 2)), *(layer("Flatten", f"b{index}", f"b{index + 1}") for index in range(150)))
    np.save("x.npy", normal(1, 2))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert "151 blobs" in cli("run", net, "x.npy", "--blob", "*", "--output", "y.npz").stdout
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_the_limit_is_in_percent_and_fails_only_if_given(cli):
    command = saved({"y": [[3.0, 4.0]]}, {"y": [[3.0, 4.1]]})
    assert "'y', with an error of 2%: at [0, 1], A has 4 and B has 4.1" in " ".join(cli(*command).stdout.split())
    cli(*command, "--fail-above", 2.01)
    cli(*command, "--fail-above", 1.99, "--csv", "r.csv", "--html", "r.html", "--markdown", "r.md", status=1)
    (row,) = csv.DictReader(Path("r.csv").read_text().splitlines())
    assert float(row["error"]) == pytest.approx(0.02)
    assert all("4.1" in Path(name).read_text() for name in ("r.html", "r.md"))


@pytest.mark.parametrize(
    ("a", "b", "error"),
    [
        ([np.nan, np.inf, 2], [np.nan, np.inf, 3], 0.5),
        ([1, 2], [1, np.nan], None),
        ([np.nan, 2], [1, 2], None),
        ([np.inf], [-np.inf], None),
        ([0, 0], [0, 0], 0),
        ([0, 0], [0, 1e-9], 1),
        ([1e200], [2e200], 1),
        (np.uint8([2]), np.uint8([1]), 0.5),
        (np.zeros((0, 3)), np.zeros((0, 3)), 0),
        (2.0, 3.0, 0.5),
    ],
)
def test_special_values(report, cli, a, b, error):
    command = *saved({"y": a}, {"y": b}), "--fail-above", 0
    assert report(*command, status=error != 0)["blobs"][0]["error"] == error
    cli(*command, status=error != 0)


def test_names_and_shapes_that_differ_are_refused(cli, report):
    command = saved({"x": [1], "y": [1, 2], "z": [1], "image_files": ["a"]}, {"x": [1], "y": [1]})
    assert "b.npz has no blob 'z'" in cli(*command, status=2).stderr
    assert "'y' is 2 in a.npz, but 1 in b.npz" in cli(*command, "--common", status=2).stderr
    document = report(*command, "--common", "--blob", "[xz]")
    assert (document["unpaired"], document["not_numbers"]) == (["z"], ["image_files"])
    Path("b.npz").write_text("damaged")
    assert "b.npz: this is not a whole .npz file" in cli(*command, status=2).stderr


@pytest.mark.parametrize("tracked", [False, True])
def test_another_programs_hdf5_file_has_an_order_only_if_it_tracks_it(report, tracked):
    np.savez("b.npz", z=[1], a=[1])
    with h5py.File("a.h5", "w", track_order=tracked) as file:
        file.update(z=[1], a=[1])
    assert [row["name"] for row in report("compare", "a.h5", "b.npz")["blobs"]] == ["z", "a"]
    document = report("compare", "a.h5", "a.h5")
    assert (document["ordered"], document["blobs"][0]["name"]) == (tracked, "z" if tracked else "a")


def test_memory_does_not_grow_with_the_files(cli):
    blobs = dict.fromkeys(map(str, range(40)), np.ones((1, 250_000), np.float32))
    cli(*(command := saved(blobs, blobs)))
    tracemalloc.start()
    cli(*command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


@given(arrays(np.int16, (2, 4, 3)))
def test_pieces_give_the_error_of_the_whole(pair):
    found, expected = pair.astype(float)
    error, worst, _ = difference(zip(found, expected, strict=True), found.shape)
    if expected.any():
        assert error == pytest.approx(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    assert abs(found - expected).max() == (abs(found - expected)[worst.position] if worst else 0)
