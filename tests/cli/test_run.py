import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffe
from caffe_cli.running.outputs import Spool, write_arrays
from caffe_layers.data.images.decoding import resize_image
from caffe_prototxt.schema import NetParameter
from tests.mishaps import files_limited_to, interruptions
from tests.support import ROOT, assert_close, dense, inputs, layer, make_net, normal

FROM_CAFFE = ROOT / "tests" / "from_caffe"
DOUBLE = layer("Power", "x", "y", "power_param { scale: 2 }")
COPY = layer("Power", "x", "y")


@pytest.fixture
def run(cli):
    """Runs the net, and returns the arrays that it wrote."""

    def arrays(*arguments):
        cli("run", *arguments, "--output", "out.npz")
        with np.load("out.npz") as file:
            return dict(file)

    return arrays


@pytest.fixture
def refused(cli):
    return lambda *arguments: cli("run", *arguments, status=2).stderr


def saved(name, array):
    np.save(name, array)
    return name


def photo(name, height=6, width=8, seed=0):
    """Returns its planes in BGR order."""
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)
    return pixels.transpose(2, 0, 1)[::-1]


# Arrays


def test_it_gives_caffes_result(in_tmp, run, on):
    files = FROM_CAFFE / "weighted.prototxt", "--weights", FROM_CAFFE / "weighted.caffemodel"
    found = run(*files, "--input", saved("x.npy", np.ones((2, 3, 3))), *on)
    assert list(found) == ["y"]
    assert_close(found["y"], np.load(FROM_CAFFE / "weighted.npy"))


@given(
    st.lists(st.integers(1, 7), min_size=1, max_size=3), st.integers(1, 5), st.sampled_from([[], ["--batch-size", 4]])
)
def test_files_of_every_kind_are_joined_and_batched(model, run, lengths, batch, options):
    parts = [normal(length, 2, 3, seed=length) for length in lengths]
    np.save("0.npy", np.asfortranarray(parts[0]).astype(">f8"))
    np.savez_compressed("1.npz", other=np.ones(1), x=parts[1 % len(parts)])
    with h5py.File("2.h5", "w") as file:
        file["group/only"] = parts[-1]
    found = run(model(inputs(x=(batch, 2, 3)), DOUBLE), *["0.npy", "1.npz", "2.h5"][: len(parts)], *options)
    assert np.array_equal(found["y"], 2 * np.concatenate(parts))


@pytest.mark.parametrize(
    ("shape", "batch"),
    [((5, 4, 6), (5, 1, 4, 6)), ((5, 24), (5, 1, 4, 6)), ((4, 6), (1, 1, 4, 6)), ((1, 9, 9), (1, 1, 9, 9))],
)
def test_an_array_may_lack_axes(model, run, shape, batch):
    found = run(model(inputs(x=(2, 1, 4, 6)), COPY), saved("x.npy", normal(*shape)))
    assert np.array_equal(found["y"], normal(*shape).reshape(batch))


def test_several_inputs(model, run, refused):
    net = model(inputs(a=(2, 3), b=(2, 3)), layer("Eltwise", "a b", "sum"))
    np.savez("both.npz", a=normal(5, 3), b=np.ones((5, 3)))
    assert np.array_equal(run(net, "both.npz")["sum"], normal(5, 3) + 1)
    one_for_all = run(net, "--input", "a=both.npz", "--input", f"b={saved('b.npy', np.full(3, 7))}")
    assert np.array_equal(one_for_all["sum"], normal(5, 3) + 7)
    assert "{'a': 5, 'b': 4}" in refused(net, "a=both.npz", f"b={saved('b.npy', np.ones((4, 3)))}")
    assert "add --input b=FILE" in refused(net, "a=both.npz")
    assert "'c', which is not an input; these are: 'a', 'b'" in refused(net, "c=both.npz")


def test_inputs_with_lengths_of_their_own_go_through_whole(model, run):
    net = model(inputs(x=(1, 2), picks=(1,)), layer("BatchReindex", "x picks", "y"))
    found = run(net, saved("x.npy", [[3, 4]]), f"picks={saved('picks.npy', np.zeros(3))}")
    assert found["y"].tolist() == [[3, 4]] * 3


def test_a_net_that_spells_out_its_batch_is_padded(model, run, refused):
    net, x = (
        model(inputs(x=(4, 6)), layer("Reshape", "x", "y", "reshape_param { shape { dim: [4, -1] } }")),
        normal(6, 6),
    )
    assert np.array_equal(run(net, saved("x.npy", x))["y"], x)
    assert "only batches of 4" in refused(net, "x.npy", "--batch-size", 2)


def test_a_scalar_is_given_for_each_batch(model, run):
    net = model(inputs(x=(2, 1)), layer("Reduction", "x", "total"))
    assert run(net, saved("x.npy", np.ones((5, 1))))["total"].tolist() == [2, 2, 1]


def test_named_blobs_need_only_their_own_layers(model, run, refused):
    data = layer("Data", "", "x label", "data_param { source: 'absent' batch_size: 2 }")
    net = model(data, DOUBLE, layer("ReLU", "y", "file"), dense("file", "z", 2), layer("Unheard", "z label", "loss"))
    found = run(net, saved("x.npy", normal(3, 2)), "--blob", "y", "--blob", "file", "--mean", "1,2", "--scale", "1/2")
    assert_close(found["y"], normal(3, 2) - [1, 2])
    assert np.array_equal(found["file"], found["y"].clip(0))
    assert "no blob 'fil'; did you mean 'file'" in refused(net, "x.npy", "--blob", "fil")


def test_the_other_kinds_of_output(model, cli, refused):
    net = model(inputs(x=(2, 3)), DOUBLE, layer("ReLU", "y", "y/relu"))
    for output in ("y.npy", "y.h5"):
        cli("run", net, saved("x.npy", normal(3, 3)), "--blob", "y", "--output", output)
        assert "use .npz" in refused(net, "x.npy", "--blob", "y", "--blob", "y/relu", "--output", output)
    with h5py.File("y.h5") as file:
        assert np.array_equal(file["y"], 2 * normal(3, 3)) and np.array_equal(file["y"], np.load("y.npy"))


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_memory_does_not_grow_with_the_input(model, cli, save):
    net, path = model(inputs(x=(4, 1 << 14)), DOUBLE), "x.npy" if save is np.save else "x.npz"
    peaks = []
    for rows in (4, 512, 1024):  # The first run compiles. The second fills the 16 MiB that NumPy writes at a time.
        save(path, np.zeros((rows, 1 << 14), np.float32))
        tracemalloc.start()
        cli("run", net, path, "--output", "y.npz")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < Path(path).stat().st_size / 8


# Images


def test_images_become_what_caffes_data_layers_give(model, run, on):
    images = [photo(name, 5 + seed, 9, seed) for seed, name in enumerate(["p/a.PNG", "p/b/c.bmp", "p/d.png"])]
    for other in ("p/.hidden.png", "p/a.boxes.png"):
        photo(other)
    found = run(model(inputs(x=(2, 3, 4, 7)), COPY), "--input", "p", "--mean", "1, 2, 3", "--scale", 0.5, *on)
    assert found["image_files"].tolist() == ["p/a.PNG", "p/b/c.bmp", "p/d.png"]
    assert_close(found["y"], [(resize_image(image, 4, 7) - [[[1]], [[2]], [[3]]]) / 2 for image in images])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--resize none --channel-order RGB --scale 1,2,3", lambda image: image[::-1] * [[[1]], [[2]], [[3]]]),
        ("--resize 3x5", lambda image: resize_image(image, 3, 5)),
        ("--shape 1x3x3x5", lambda image: resize_image(image, 3, 5)),
        ("--resize 9", lambda image: resize_image(image, 9, 12)),
        ("--resize 9 --crop", lambda image: resize_image(image, 9, 12)[:, 3:6, 4:7]),
        ("--crop", lambda image: resize_image(image, 3, 4)[:, :, :3]),
        ("--mean mean.npy", lambda image: (resize_image(image, 5, 7) - normal(3, 5, 7))[:, 1:4, 2:5]),
        ("--mean mean.binaryproto", lambda image: resize_image(image, 3, 3) - normal(3, 3, 3)),
    ],
)
def test_the_ways_to_prepare_an_image(model, run, options, expected):
    saved("mean.npy", normal(3, 5, 7))
    Path("mean.binaryproto").write_bytes(caffe.io.array_to_blobproto(normal(1, 3, 3, 3)).SerializeToString())
    image = photo("a.png")
    assert_close(run(model(inputs(x=(1, 3, 3, 3)), COPY), "a.png", *options.split())["y"], [expected(image)])


def test_a_data_layers_transform_is_the_default(model, run):
    transform = "transform_param { crop_size: 4 force_gray: true mean_value: 100 scale: 2 }"
    net = model(layer("Data", "", "x label", f"{transform} data_param {{ source: 'absent' batch_size: 9 }}"), COPY)
    Image.new("RGB", (7, 5), (103, 103, 103)).save("a.png")
    assert np.array_equal(run(net, "a.png")["y"], np.full((1, 1, 4, 4), 6))
    assert np.array_equal(run(net, "a.png", "--mean", 0)["y"], np.full((1, 1, 4, 4), 206))


def test_results_of_several_shapes_are_numbered(model, run):
    images = photo("a.png", 3, 4), photo("b.png", 5, 2)
    found = run(model(inputs(x=(4, 3, 3, 3)), COPY), "a.png", "b.png", "--resize", "none")
    assert np.array_equal(found["y/0"], [images[0]]) and np.array_equal(found["y/1"], [images[1]])


# Classes and detections


def test_the_best_classes(model, cli, report, refused):
    net = model(inputs(x=(1, 3, 1, 1)), COPY)
    saved("x.npy", [[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]])
    Path("names.txt").write_bytes("\ufeffcat\r\n dog \x1b[2J\r\n\r\n[b]émeu\r\n\r\n".encode())
    assert cli("run", net, "x.npy", "--labels", "names.txt", "--top", 2).stdout.splitlines()[:5] == [
        "Input     Class  Name          Score",
        "x.npy[0]      1  dog \\x1b[2J  0.7000",
        "x.npy[0]      2  [b]émeu      0.2000",
        "x.npy[1]      0  cat          0.5000",
        "x.npy[1]      2  [b]émeu      0.3000",
    ]
    assert [row["class"] for row in report("run", net, "x.npy")["classes"]] == [1, 2, 0, 0, 2, 1]
    Path("names.txt").write_text("cat\ndog\n")
    assert "names.txt: it has 2 names, but the net has 3 classes" in refused(net, "x.npy", "--labels", "names.txt")


@pytest.fixture
def detector(model):
    """It finds the middle quarter of an image, with a score of the image's brightness."""
    scores = "convolution_param { num_output: 2 kernel_size: 4 weight_filler { value: 0.0000817 } }"
    lines = [
        inputs(x=(1, 3, 4, 4)),
        layer("Convolution", "x", "scores", scores),
        layer("Convolution", "x", "offsets", "convolution_param { num_output: 4 kernel_size: 4 }"),
        layer("PriorBox", "scores x", "priors", "prior_box_param { min_size: 2 }"),
        layer(
            "DetectionOutput",
            "offsets scores priors",
            "found",
            "detection_output_param { num_classes: 2 confidence_threshold: 0.1 }",
        ),
    ]
    make_net(*lines).save("net.caffemodel")
    Path("p/deep").mkdir(parents=True)
    for name, level in {"a": 0, "b": 51, "deep/a": 204}.items():
        Image.new("RGB", (400, 200), (level,) * 3).save(f"p/{name}.png")
    return model(*lines), "--weights", "net.caffemodel"


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("labels", ["face", "none\nface", "item { name: '/m/1' label: 1 display_name: 'face' }"])
def test_detections(detector, report, on, batch, labels):
    Path("names.txt").write_text(labels)
    options = "--labels", "names.txt", "--batch-size", batch, "--output", "out.npz", "--draw", "drawn"
    (row,) = report("run", *detector, "p", *options, *on)["detections"]
    box = {"left": 100, "top": 50, "right": 300, "bottom": 150}
    assert (row.pop("input"), row.pop("name")) == ("p/deep/a.png", "face")
    assert row == pytest.approx({"item": 2, "class": 1, "score": 0.8} | box, 1e-4)
    middle = [0.25, 0.25, 0.75, 0.75]
    assert_close(np.load("out.npz")["found"], [[[[1, 1, 0.2, *middle], [2, 1, 0.8, *middle]]]], 1e-4)
    assert np.array_equal(Image.open("drawn/b.boxes.png"), Image.open("p/b.png"))
    changed = (np.asarray(Image.open("drawn/deep/a.boxes.png")) != 204).any(axis=2)
    assert changed[100].nonzero()[0].tolist() == [100, 101, 299, 300]


def test_boxes_in_a_crop_are_given_in_the_images_pixels(detector, report):
    (row,) = report("run", *detector, "p/deep/a.png", "--crop", "--draw", "one.jpg")["detections"]
    assert [row[side] for side in ("left", "top", "right", "bottom")] == pytest.approx([150, 50, 250, 150])
    assert Image.open("one.jpg").size == (400, 200)


# Unreadable images


def photos(folder, readable):
    """Returns the readable ones' planes, by name."""
    images = {
        f"{folder}/{number}.png": photo(f"{folder}/{number}.png", 2, 2, number) for number in range(len(readable))
    }
    for name, is_readable in zip(list(images), readable, strict=True):
        if not is_readable:
            Path(name).write_text("<html>")
            del images[name]
    return images


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=7), st.integers(0, 7), st.integers(1, 4))
def test_an_unreadable_image_costs_only_its_own_item(model, cli, readable, good, batch):
    readable.insert(good, (True, True))
    left, right = (photos(folder, column) for folder, column in zip("ab", zip(*readable, strict=True), strict=True))
    every = [f"{folder}/{number}.png" for folder in "ab" for number in range(len(readable))]
    net = model(
        inputs(a=(batch, 3, 2, 2), b=(batch, 3, 2, 2), number=(batch,), shared=(batch,)),
        layer("Eltwise", "a b", "sum"),
        layer("Eltwise", "number shared", "y"),
    )
    arrays = f"number={saved('n.npy', np.arange(len(readable)))}", f"shared={saved('s.npy', [100])}"
    kept = [number for number, pair in enumerate(readable) if all(pair)]
    arguments = (f"{name[0]}={name}" for name in every)
    done = cli("run", net, *arguments, *arrays, "--output", "out.npz", status=int(len(kept) < len(readable)))
    assert [name for name in every if name in done.stderr] == [name for name in every if name not in left | right]
    with np.load("out.npz") as found:
        assert found["y"].tolist() == [100 + number for number in kept]
        assert found["image_files"].tolist() == [f"a/{number}.png" for number in kept]
        assert np.array_equal(found["sum"], [left[f"a/{n}.png"].astype(int) + right[f"b/{n}.png"] for n in kept])


@pytest.mark.parametrize("options", ["", "--resize none", "--resize 2x2", "--resize none --crop"])
def test_every_output_leaves_out_the_unreadable(model, report, options):
    images = photos("p", [False, True, False, True])
    Path("p/4.png").symlink_to("absent")
    net = model(inputs(x=(2, 3, 2, 2)), COPY)
    for output in ("y.npy", "y.h5"):
        found = report("run", net, "p", "p/5.png", "--output", output, *options.split(), status=1)
    assert found["items"] == 2 and "cannot decode" in found["unreadable"][0]["error"]
    assert [(row["position"], row["input"]) for row in found["unreadable"]] == [(n, f"p/{n}.png") for n in (0, 2, 4, 5)]
    with h5py.File("y.h5") as file:
        assert np.array_equal(file["y"], list(images.values())) and np.array_equal(file["y"], np.load("y.npy"))
        assert list(file["image_files"].asstr()) == list(images)


def test_classes_name_their_own_images_in_a_net_of_a_fixed_batch(model, report):
    images = photos("p", [True, False, True, True])
    net = model(inputs(x=(2, 3, 2, 2)), layer("Reshape", "x", "y", "reshape_param { shape { dim: [2, 12] } }"))
    rows = report("run", net, "p", "--top", 1, status=1)["classes"]
    expected = [(item, name, image.argmax()) for item, (name, image) in enumerate(images.items())]
    assert [(row["item"], row["input"], row["class"]) for row in rows] == expected


def test_boxes_are_drawn_on_their_own_images_after_an_unreadable_one(detector, report):
    Path("p/a.png").write_bytes(b"")
    Image.new("RGB", (40, 40)).save("p/b.png")
    found = report("run", *detector, "p", "--draw", "drawn", "--batch-size", 2, status=1)
    (row,) = found["detections"]
    assert (row["item"], row["input"], round(row["right"])) == (1, "p/deep/a.png", 300)
    drawn = ["drawn/b.boxes.png", "drawn/deep/a.boxes.png"]
    assert found["drawings"] == sorted(map(str, Path("drawn").rglob("*.png"))) == drawn
    assert not np.any(Image.open(drawn[0])) and np.ptp(Image.open(drawn[1]))


def test_without_a_readable_item_the_last_result_stays(model, refused):
    photos("bad", [False, False]), photos("good", [True] * 3), Path("out.npz").write_text("earlier")
    net = model(inputs(a=(1, 3, 2, 2), b=(1, 3, 2, 2)), layer("Concat", "a b", "y", "concat_param { axis: 0 }"))
    error = refused(net, "a=bad", "b=good/0.png", "--output", "out.npz")
    assert "bad/0.png" in error and "bad/1.png" in error and "error: none of the 2 items" in error
    for arguments in (["a=good", "b=bad/0.png"], ["a=good/0.png", "b=good", "b=bad"]):
        assert refused(net, *arguments, "--output", "out.npz").startswith("error: bad/0.png: cannot decode")
    assert Path("out.npz").read_text() == "earlier"


# Weights that the definition settles

FROZEN, BILINEAR = "param { lr_mult: 0 }", "weight_filler { type: 'bilinear' }"


def filters(kind, params, fillers):
    return layer(kind, "a", "y", f"{params} convolution_param {{ num_output: 1 kernel_size: 2 {fillers} }}")


@pytest.fixture
def lacking(model):
    """Writes a net that makes 'a' all threes and ends in the given layer, with weights for all but that layer."""

    def write(last, listed=False, weights="w.caffemodel"):
        ones = layer("DummyData", "", "x", "dummy_data_param { shape { dim: [1, 1, 2, 2] } data_filler { value: 1 } }")
        first = ones, layer("Scale", "x", "a", "scale_param { filler { value: 3 } }")
        net = make_net(*first, *[layer("ReLU", "a", "y")] * listed)
        (net.save_hdf5 if weights.endswith(".h5") else net.save)(weights)
        if listed and weights.endswith(".h5"):
            with h5py.File(weights, "r+") as file:
                file.require_group("data/y")  # as Caffe does for a layer without parameters
        saved("x.npy", np.ones((1, 1, 2, 2)))
        return model(*first, last), "--weights", weights

    return write


@pytest.mark.parametrize(
    ("last", "weights", "expected"),
    [
        (
            filters("Deconvolution", FROZEN, f"{BILINEAR} bias_term: false"),
            "w.h5",
            np.outer([1, 2, 1], [1, 2, 1]) * 0.75,
        ),
        (filters("Convolution", FROZEN * 2, "weight_filler { value: -2 }"), "w.caffemodel", [[-24]]),
        (layer("Normalize", "a", "y"), "w.caffemodel", np.full((2, 2), 0.5)),
        (layer("Normalize", "a", "y"), "w.h5", np.full((2, 2), 0.5)),
    ],
)
def test_fixed_filters_and_a_normalize_without_a_scale_need_no_weights(lacking, cli, last, weights, expected):
    files = lacking(last, "Normalize" in last, weights)
    ran = cli("run", *files, "x=x.npy", "--output", "y.npy")
    assert_close(np.load("y.npy")[0, 0], expected)
    scored = cli("test", *files, "--iterations", 1, "--json", "-")
    assert_close(np.ravel(json.loads(scored.stdout)["outputs"]["y"]), np.ravel(expected))
    assert ran.stderr.count("'y'") == scored.stderr.count("'y'") == 1


def test_such_a_layer_may_be_the_only_one(model, cli):
    Path("w").write_bytes(NetParameter(layer=[{"name": "y", "type": "Normalize"}]).SerializeToString())
    saved("a.npy", np.ones((1, 1, 2, 2)))
    for last, weights, expected in [
        (layer("Normalize", "a", "y"), ["--weights", "w"], 2),
        (filters("Convolution", FROZEN * 2, BILINEAR), ["--weights", "w"], 1),
        (filters("Convolution", FROZEN * 2, BILINEAR), [], 1),
    ]:
        assert "'y'" in cli("run", model(inputs(a=(1, 1, 2, 2)), last), *weights, "a.npy", "--output", "y.npy").stderr
        assert_close(np.load("y.npy").sum(), expected)


@pytest.mark.parametrize(
    ("last", "listed"),
    [
        (filters("Deconvolution", "", f"{BILINEAR} bias_term: false"), False),
        (filters("Deconvolution", FROZEN, BILINEAR), False),
        (filters("Deconvolution", FROZEN * 2, f"{BILINEAR} bias_filler {{ type: 'gaussian' }}"), False),
        (filters("Deconvolution", FROZEN * 2, ""), True),
        (filters("Convolution", FROZEN * 2, "weight_filler { type: 'constant' }"), False),
        (filters("Convolution", FROZEN * 2, "weight_filler { type: 'xavier' value: 1 }"), False),
        (layer("Scale", "a", "y", f"{FROZEN} scale_param {{ filler {{ value: 2 }} }}"), True),
        (layer("Normalize", "a", "y", FROZEN), False),
        (layer("Normalize", "a", "y", "norm_param { scale_filler { type: 'gaussian' } }"), True),
    ],
)
def test_other_layers_need_their_weights(lacking, cli, refused, last, listed):
    files = lacking(last, listed)
    assert "it has no weights for 'y'" in refused(*files, "x=x.npy")
    assert "without weights for 'y'" in cli("test", *files, status=2).stderr


# Full disks and Ctrl-C


@pytest.mark.parametrize("output", ["y.npy", "y.npz", "y.h5"])
@pytest.mark.parametrize("limit", [500, 1250], ids=["among the batches", "in the last bytes"])
def test_a_full_disk_is_named_and_leaves_the_last_result(model, cli, refused, output, limit):
    arguments = model(inputs(x=(2, 3)), COPY), saved("x.npy", normal(100, 3)), "--output", output
    cli("run", *arguments)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with files_limited_to(limit):
        error = refused(*arguments)
    assert error == f"error: {output}: File too large\n"
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


def test_a_drawing_is_never_cut_short(detector, cli, refused):
    arguments = *detector, "p/b.png", "--draw", "b.boxes.jpg"
    cli("run", *arguments)
    whole = Path("b.boxes.jpg").read_bytes()
    with files_limited_to(len(whole) - 10):
        error = refused(*arguments)
    assert error == "error: b.boxes.jpg: File too large\n" and Path("b.boxes.jpg").read_bytes() == whole


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "command",
    [
        "run net.prototxt x.npy",
        "run net.prototxt x.npy --json -",
        "inspect net.prototxt",
        "upgrade net.prototxt new.prototxt",
        "convert-imageset . list.txt new_db",
        "compute-image-mean db",
    ],
)
def test_a_full_standard_output_gets_one_message(cli, model, command):
    saved("x.npy", normal(2, 3)), model(inputs(x=(2, 3)), COPY)
    Image.new("RGB", (2, 2)).save("a.png"), Path("list.txt").write_text("a.png 0")
    cli("convert-imageset", ".", "list.txt", "db")
    line = [sys.executable, "-m", "caffe_cli", *command.split()]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2 and done.stderr.endswith("error: standard output: No space left on device\n")


@pytest.mark.parametrize(
    ("output", "within"), [("y.npz", ("zipfile.py", "zipfile/__init__.py")), ("y.h5", "weakref.py")]
)
def test_ctrl_c_is_heard_while_results_are_written(in_tmp, output, within):
    with Path("spool").open("w+b") as file:
        (spool := Spool(file, 0)).add(np.ones(3))
        Path(output).write_text("earlier")
        for _ in interruptions(lambda: write_arrays(output, {"y": spool}, ["a.png"]), within):
            assert Path(output).read_text() == "earlier" and len(list(in_tmp.iterdir())) == 2


# Mistakes


def test_layers_without_weights_are_named(model, refused):
    first = inputs(x=(1, 2)), dense("x", "a", 2)
    make_net(*first).save("some.caffemodel")
    net = model(*first, dense("a", "b", 2), dense("b", "c", 2))
    error = refused(net, "--weights", "some.caffemodel", saved("x.npy", np.ones(2)), "--output", "out.npz")
    assert error == "error: some.caffemodel: it has no weights for 'b', 'c' of net.prototxt\n"
    assert "give --weights for 'a', 'b', 'c'" in refused(net, "x.npy")
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    "options", ["x.npy --output x.npy", "x.npy --output link.npy", "p --mean m.npy --output m.npy", "p --json p/b.png"]
)
def test_no_input_is_replaced(detector, refused, options):
    saved("x.npy", np.ones((3, 4, 4))), saved("m.npy", np.ones(3))
    photo("a.boxes.png")
    Path("link.npy").symlink_to("x.npy")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert "this is an input" in refused(*detector, *options.split())
    assert "this is an input" in refused(*detector, "a.boxes.png", "--draw", "p/../a.boxes.png")
    assert "p/a.png: it exists" in refused(*detector, "--draw", "p/a.png", "p/b.png")
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("absent.npy", "absent.npy: no such file"),
        ("cut.npy", "cut.npy: it is cut short"),
        ("text.npz", "text.npz: this is not a whole .npz file"),
        ("text.h5", "text.h5: "),
        ("words.npy", "not numbers"),
        ("objects.npy", "not numbers"),
        ("two.npz", "none of its arrays is named 'x'; it has 'a', 'b'"),
        ("flat.npy", "flat.npy: it is 7, but the input is 1x3x2x2"),
        ("last.npy", "makes 'x' 1x2x2x4, where the net has 1x3x2x2"),
        ("text.png", "text.png: cannot decode the image"),
        ("a.png good.npy", "images or arrays, not both"),
        ("good.npy last.npy", "last.npy: its items are 2x2x4"),
        ("empty", "empty: this folder holds no images or arrays"),
        ("good.npy --resize 4", "for images"),
        ("a.png --mean 1,2", "the mean has 2 values"),
        ("a.png --mean 1;2", "neither a file nor numbers"),
        ("a.png --scale 1/0", "expected numbers"),
        ("a.png --resize 0x3", "expected HEIGHTxWIDTH"),
        ("a.png --resize 1x5 --crop", "a.png: cannot crop 2x2 from 1x5"),
        ("a.png --draw out", "--draw needs a net that ends in detections"),
        ("a.png --output net.caffemodel", "--output writes .npz"),
    ],
)
def test_mistakes_are_named_and_leave_the_last_result(model, refused, options, complaint):
    lines = inputs(x=(1, 3, 2, 2)), dense("x", "y", 2)
    make_net(*lines).save("net.caffemodel")
    photo("a.png"), Path("empty").mkdir(), np.savez("two.npz", a=1, b=2), saved("objects.npy", [{}])
    for name, array in {
        "good": normal(9, 3, 2, 2),
        "words": ["a"],
        "flat": normal(7),
        "last": normal(1, 2, 2, 4),
    }.items():
        saved(name, array)
    Path("cut.npy").write_bytes(Path("good.npy").read_bytes()[:-4])
    for name in ("text.npz", "text.h5", "text.png", "out.npz"):
        Path(name).write_text("earlier")
    net, before = model(*lines), set(Path().iterdir())
    assert complaint in refused(net, "--weights", "net.caffemodel", "--output", "out.npz", *options.split())
    assert Path("out.npz").read_text() == "earlier" and set(Path().iterdir()) == before
