import json
import math
import statistics

import numpy as np
import pytest

from caffe_cli.nets.model import configured, load_model
from caffe_cli.options import Request
from caffe_cli.timing.sweep import timed_net
from tests.support import ROOT, conv, dense, inputs, layer, make_net

LENET = ROOT / "examples" / "lenet.prototxt"
ONCE = ["--iterations", 1]
SMALL_EXAMPLES = ["lenet", "concat", "conv", "dropout", "eltwise", "data", "hdf5"]
PUBLISHED_BILLIONS_OF_MACS = {"alexnet": 0.72, "vgg_a": 7.61, "resnet50": 3.86}


def layers_with(key, document):
    return [name for step in document["steps"] if step[key] for name in step["layers"]]


def test_the_report_has_what_scripts_rely_on(report, on):
    document = report("time", LENET, "--iterations", 5, *on)
    assert (document["schema"], document["precision"], document["phase"]) == (1, "fp32", "TRAIN")
    assert document["device"]["kind"] == ("gpu" if on else "cpu") and document["blobs"]["conv1"] == [64, 20, 24, 24]
    forward, backward, total = (document[f"{name}_ms"] for name in ("forward", "backward", "total"))
    assert total["samples"] == pytest.approx(np.add(forward["samples"], backward["samples"]))
    assert len(total["samples"]) == 5 and total["median"] == statistics.median(total["samples"])
    assert 0 < total["min"] <= total["p25"] <= total["median"] <= total["p75"]
    assert (document["inputs_to_gpu_ms"] is not None) == bool(on)
    names = ["conv1", "pool1", "conv2", "pool2", "hidden", "relu", "scores", "loss"]
    assert layers_with("forward_ms", document) == layers_with("backward_ms", document) == names
    first = next(step for step in document["steps"] if step["layers"])
    assert first["macs"] == 64 * 20 * 24 * 24 * 25
    assert first["bytes"] == 4 * (64 * 28 * 28 + 64 * 20 * 24 * 24 + 20 * 25 + 20)


def test_the_table_names_fused_layers_and_no_fuse_parts_them(cli):
    assert "hidden + relu" in cli("time", LENET, *ONCE).stdout
    assert "hidden + relu" not in cli("time", LENET, "--no-fuse", *ONCE).stdout


def test_caffes_spellings_work(report):
    document = report("time", "-model", LENET, "-iterations=2", "-phase", "TEST", "--batch_size", 3, "-forward_only")
    assert (document["phase"], document["backward_ms"], document["blobs"]["label"]) == ("TEST", None, [3])


def test_a_rough_median_comes_with_advice(cli):
    assert "raise --max-seconds or --iterations" in cli("time", LENET, *ONCE).stdout


@pytest.mark.parametrize("name", SMALL_EXAMPLES)
def test_the_small_examples_run_as_they_are(name, report, on, monkeypatch):
    monkeypatch.chdir(ROOT)
    document = report("time", f"examples/{name}.prototxt", *ONCE, *on)
    assert document["backward_ms"] and not document["synthetic_data"]
    assert not (ROOT / "scores.h5").exists()


@pytest.mark.parametrize("name", ["alexnet", "googlenet", "vgg_a", "resnet50", "mobilenet_v2", "squeezenet"])
def test_the_large_examples_run_and_have_their_published_macs(name, report):
    document = report("time", ROOT / "examples" / f"{name}.prototxt", "--forward-only", *ONCE)
    assert math.prod(document["blobs"][document["steps"][-1]["blob"]]) == 1000
    if billions := PUBLISHED_BILLIONS_OF_MACS.get(name):
        assert sum(step["macs"] for step in document["steps"]) / 1e9 == pytest.approx(billions, abs=0.005)


def test_random_values_keep_a_deep_net_finite_and_reach_every_weight():
    request = Request(model=str(ROOT / "examples" / "resnet50.prototxt"))
    with configured(request) as folder:
        net = timed_net(load_model(request, "TEST", folder), request, backward=True)
    assert 0 < net.forward()["prob"].min() <= net.blobs["prob"].data.max() < 0.9
    assert not net.backward()["data"].any()
    learners = [blobs for name, blobs in net.params.items() if net.layer_dict[name].type != "BatchNorm"]
    assert all(0 < abs(blob.diff).max() < np.inf for blobs in learners for blob in blobs)


def test_chosen_layers_do_their_share_of_the_nets_work(report):
    document = report("time", LENET, "--layer", "conv*", "--layer", "relu", *ONCE)
    assert layers_with("backward_ms", document) == ["conv1", "conv2", "relu"]
    copies = {step["blob"]: bool(step["backward_ms"]) for step in document["steps"] if not step["layers"]}
    assert (copies["data"], copies["pool1"]) == (False, True)  # Nothing before conv1 learns.


def test_one_layer_needs_no_file(report):
    document = report(
        "time", "--type", "Convolution", "--shape", "2x3x8x8", "--param", "num_output: 4 kernel_size: 3", *ONCE
    )
    assert document["blobs"]["top0"] == [2, 4, 6, 6] and layers_with("backward_ms", document) == ["Convolution"]


def test_absent_data_is_replaced_and_marked(cli, model, report):
    def net(transform):
        data = layer("Data", "", "data label", f"data_param {{ source: 'absent' batch_size: 4 }} {transform}")
        return model(data, dense("data", "scores", 3), layer("SoftmaxWithLoss", "scores label", "loss"))

    assert "SYNTHETIC DATA" in cli("time", net("transform_param { crop_size: 5 }"), *ONCE).stdout
    assert "absent is missing; to run on synthetic data, give --shape data=" in cli("time", net(""), status=2).stderr
    blobs = report("time", net(""), "--shape", "data=6x1x2x2", *ONCE)["blobs"]
    assert (blobs["data"], blobs["label"]) == ([6, 1, 2, 2], [6])


@pytest.mark.parametrize("command", [["time", *ONCE], ["test-layer"]])
def test_a_nets_output_file_is_never_touched(command, cli, model, in_tmp):
    (in_tmp / "mine.h5").write_text("precious")
    cli(
        *command,
        model(inputs(x=(2, 3), y=(2,)), layer("HDF5Output", "x y", "", "hdf5_output_param { file_name: 'mine.h5' }")),
    )
    assert (in_tmp / "mine.h5").read_text() == "precious"


def test_weights_are_loaded_and_a_report_saved_beside_the_table(cli, model, in_tmp):
    lines = inputs(x=(1, 2)), dense("x", "y", 1)
    make_net(*lines).save("weights")
    assert "Total" in cli("time", model(*lines), "--weights", "weights", "--json", "out.json", *ONCE).stdout
    assert json.loads((in_tmp / "out.json").read_text())["model"] == "net.prototxt"
    assert (
        "would replace an input"
        in cli("time", "net.prototxt", "--weights", "weights", "--json", "weights", status=2).stderr
    )


def test_names_stay_text(cli, model):
    shown = cli(
        "time", model(inputs(x=(1, 2)), layer("TanH", "x", "[/red]", name=r"[bold]:smile:\033[2J")), *ONCE
    ).stdout
    assert r"[bold]:smile:\x1b[2J" in shown and "([/red])" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("lines", "options", "complaint"),
    [
        ([], ["--weights", "absent"], "absent: no such file"),
        (["layer { typ: 'ReLU' }"], [], "net.prototxt:3:9: LayerParameter has no field 'typ'"),
        ([layer("ReLU", "z", "w")], [], "net.prototxt: layer 'w' (ReLU): unknown bottom 'z'"),
        ([layer("Eltwise", "x y", "w")], [], "net.prototxt: layer 'w' (Eltwise): the bottoms must have one shape"),
        ([], ["--layer", "conv9"], "no layer matches 'conv9'"),
        ([], ["--shape", "image=1x3"], "'image', which is not an input"),
        ([], ["--shape", "x=1xx3"], "expected NAME=1x3x224x224"),
        ([], ["--precision", "tf32"], "tf32 needs a GPU"),
        ([], ["--precision", "bf16"], "bf16 needs a GPU"),
        ([], ["--gpu", 99], "GPU"),
        ([], ["--json", "absent/out.json"], "its folder does not exist"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(lines, options, complaint, cli, model):
    result = cli("time", model(inputs(x=(1, 3, 8, 8)), conv("x", "y", 2), *lines), *options, status=2)
    assert complaint in result.stderr and not result.stdout


def test_a_missing_model_is_named(cli, in_tmp):
    assert cli("time", "absent.prototxt", status=2).stderr == "error: absent.prototxt: no such file\n"


def test_an_interruption_exits_with_130(cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("caffe_cli.timing.measuring.measure", interrupt)
    cli("time", LENET, status=130)


@pytest.mark.parametrize("filler", ["", "data_filler { type: 'gaussian' }"])
def test_dummy_data_may_give_im_info(filler, model, report):
    shapes = "shape { dim: [1, 18, 4, 5] } shape { dim: [1, 36, 4, 5] } shape { dim: [1, 3] }"
    data = layer("DummyData", "", "scores offsets im_info", f"dummy_data_param {{ {shapes} {filler} }}")
    document = report("time", model(data, layer("Proposal", "scores offsets im_info", "rois")), *ONCE)
    assert "rois" in layers_with("forward_ms", document)
