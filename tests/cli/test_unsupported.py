"""A net that cannot run gets one list, and --shape stands in for data that is not at hand."""

import numpy as np
import pytest

import caffe
from caffe_layers.data import samples
from tests.support import conv, dense, inputs, layer

ONCE = ("--iterations", 1)
FOREIGN = [
    "multinode { model_parallel { layer_from: 'a' } }",
    inputs(x=(1, 3, 8, 8)),
    layer("FlowWarp", "x", "a", "flow_warp_param { fill_value: ZERO nested < list: [1, 'b', { c: d }] > }"),
    layer("FlowWarp", "a", "b"),
    conv("b", "c", 2, "kernel_size: 1 kernel_depth: 3"),
    layer("Pooling", "c", "d", "pooling_param { pool: MEDIAN kernel_sise: 2 }"),
    layer("Python", "d", "e", "python_param { module: 'rpn.anchor_target_layer' layer: 'Any' }"),
    layer("SoftmaxWithLoss", "e e", "f", "loss_param { label_smoothing: 0.1 }"),
]
LIST = """\
net.prototxt: 8 things are not supported
From Intel Caffe (intel/caffe), it seems:
  net.prototxt:1:1: NetParameter has no field 'multinode'
From FlowNet (lmb-freiburg/flownet2), it seems:
  layers 'a', 'b': unknown layer type 'FlowWarp'
  net.prototxt:3:57: LayerParameter has no field 'flow_warp_param' (layer 'a')
From C3D (facebookarchive/C3D), it seems:
  net.prototxt:5:110: ConvolutionParameter has no field 'kernel_depth' (layer 'c')
Mistakes, or from an unknown fork:
  net.prototxt:6:78: pool has no value 'MEDIAN'; use MAX, AVE, STOCHASTIC (layer 'd')
  net.prototxt:6:85: PoolingParameter has no field 'kernel_sise'; did you mean 'kernel_size'? (layer 'd')
From py-faster-rcnn (rbgirshick/py-faster-rcnn), it seems:
  layer 'e': No module named 'rpn.anchor_target_layer'; add its folder to PYTHONPATH
From NVCaffe (NVIDIA/caffe), it seems:
  layer 'f': loss_param.label_smoothing would change the results, and is not supported"""


@pytest.mark.parametrize("command", ["inspect", "time", "test-layer"])
def test_a_command_lists_all_that_is_unsupported(command, cli, model):
    assert cli(command, model(*FOREIGN), status=2).stderr == f"error: {LIST}\n"


def test_a_net_lists_all_that_is_unsupported(model):
    with pytest.raises(caffe.CaffeError) as caught:
        caffe.Net(model(*FOREIGN), caffe.TEST)
    assert str(caught.value) == LIST


def test_the_list_is_in_the_json_report(report, model):
    found = report("inspect", model(*FOREIGN), status=2)["unsupported"]
    assert len(found) == 8 and (found[1]["kind"], found[1]["name"], found[1]["layers"]) == (
        "type",
        "FlowWarp",
        ["a", "b"],
    )


def test_the_older_syntax_gets_the_list_too(cli, model):
    old = [
        "input: 'x' input_dim: [1, 1, 2, 2]",
        "layers { name: 'a' type: RELU }",
        "layers { name: 'b' type: POOLING3D }",
    ]
    said = cli("inspect", model(*old), status=2).stderr
    assert said.startswith(
        "error: net.prototxt:3:26: unknown layer type 'POOLING3D' (layer 'b'); it seems to come from C3D"
    )


def test_only_layers_that_take_part_matter_unless_their_rules_are_misspelt(cli, model):
    def net(rule):
        return model(inputs(x=(1, 2)), layer("FlowWarp", "x", "y", f"{rule} odd_param {{ }}"))

    cli("inspect", net("exclude { phase: TEST }"))
    assert "did you mean 'phase'" in cli("inspect", net("exclude { phse: TEST }"), status=2).stderr


def test_a_bottom_from_another_phase_is_explained(cli, model):
    net = model(layer("Input", "", "x", "include { phase: TEST }"), layer("ReLU", "x", "y"))
    assert "comes from layer 'x', which takes no part in phase TRAIN" in cli("time", net, status=2).stderr


@pytest.mark.parametrize(
    "start",
    [
        layer("LaneData", "", "x label", "lane_param { jitter: 0.3 }"),
        layer("Python", "", "x label", "python_param { module: 'absent.module' layer: 'Any' }"),
        layer(
            "Data", "", "x label", "data_param { source: '.' batch_size: 9 odd: 1 } transform_param { crop_size: 9 }"
        ),
        layer("Data", "", "x label", "data_param { source: '.' batch_size: 9 } transform_param { resize_param { } }"),
        "input: 'x' input: 'label'",
    ],
    ids=["a fork's type", "a missing module", "an unknown field", "a field that is not obeyed", "top-level inputs"],
)
def test_shapes_stand_in_for_what_starts_a_net(start, cli, report, model):
    net = model(start, dense("x", "y", 3), layer("SoftmaxWithLoss", "y label", "loss"))
    assert "give --shape x=... --shape label=..." in cli("time", net, status=2).stderr
    shapes = ("--shape", "x=2x5", "--shape", "label=2")
    timed = report("time", net, *shapes, *ONCE)
    assert timed["backward_ms"] and bool(timed["synthetic_data"]) == start.startswith("layer")
    assert (
        timed["blobs"]
        == report("inspect", net, *shapes)["blobs"]
        == {"x": [2, 5], "label": [2], "y": [2, 3], "loss": []}
    )


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (
            layer("Data", "", "y", r'data_param { source: "C:\Users\me\db" }'),
            ":1:62: a backslash starts an escape; write paths with forward slashes",
        ),
        ('layers { name: "x" type: "Input" top: "x" }', ":1:26: a quoted type belongs in a 'layer' block"),
        (inputs(x=(1,) * 33), "32 axes at most"),
        (inputs(x=(1 << 16, 1 << 15)), "over the limit of 2,147,483,647 elements"),
    ],
    ids=["backslash_path", "v1_string_type", "axes", "elements"],
)
def test_a_faulty_net_is_refused_with_its_cause(line, complaint, cli, model):
    assert complaint in cli("time", model(line), status=2).stderr


def test_data_that_is_cut_short_is_refused(cli, model, in_tmp):
    samples.write_lmdb(in_tmp)
    samples.write_hdf5(in_tmp)
    sources = {
        "lmdb/data.mdb": layer("Data", "", "data", "data_param { source: 'lmdb' backend: LMDB batch_size: 2 }"),
        "bars.h5": layer("HDF5Data", "", "data", "hdf5_data_param { source: 'hdf5.txt' batch_size: 2 }"),
    }
    for name, source in sources.items():
        (in_tmp / name).write_bytes((in_tmp / name).read_bytes()[:-3000])
        said = cli("time", model(source), status=2).stderr
        assert "cut short" in said or "truncated" in said


def test_the_built_in_proposal_layer_stands_in_for_its_module(report, model):
    proposal = "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: \"'feat_stride': 16\" }"
    net = model(inputs(s=(1, 18, 4, 4), d=(1, 36, 4, 4), info=(1, 3)), layer("Python", "s d info", "rois", proposal))
    assert report("inspect", net, "--phase", "TEST")["blobs"]["rois"][1] == 5
    assert caffe.Net(net, caffe.TEST).layers[-1].type == "Proposal"


def test_run_lists_all_that_is_unsupported(cli, model):
    np.save("x.npy", np.ones((1, 3, 8, 8), np.float32))
    assert cli("run", model(*FOREIGN), "--input", "x.npy", "--output", "y.npz", status=2).stderr == f"error: {LIST}\n"
