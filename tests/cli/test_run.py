import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffe
from caffe_layers.data.images import resize_image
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
        ("a.png text.png", "text.png: cannot decode the image"),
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
