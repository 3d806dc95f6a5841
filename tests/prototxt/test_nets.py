import pytest
from google.protobuf import text_format

from caffe_prototxt.errors import CaffeError
from caffe_prototxt.nets import parse_net, read_net
from caffe_prototxt.schema import NetParameter
from caffe_prototxt.syntax.unsupported import require_understood

CLEAN = """\
name: "small"
layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 1 dim: 3 } } }
layer { name: "act" type: "ReLU" bottom: "x" top: "y" }
"""


def current(text):
    return text_format.Parse(text, NetParameter())


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").replace(" ", "\t").encode(),
        "# r\xe9seau\n".encode("latin-1") + CLEAN.encode(),
        CLEAN.replace('"', "'").replace("layer {", "layer: {").encode(),
        current(CLEAN).SerializeToString(),
    ],
    ids=["BOM", "CRLF and tabs", "Latin-1 comment", "other quotes", "binary"],
)
def test_a_file_as_saved_reads_like_the_clean_one(tmp_path, content):
    (tmp_path / "net").write_bytes(content)
    assert read_net(tmp_path / "net") == current(CLEAN)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (CLEAN.replace("bottom", "botom"), r"net:3:34: LayerParameter has no field 'botom'; did you mean 'bottom'"),
        (CLEAN.replace('"act"', "“act”"), "net:3:.*straight quotes"),
        (CLEAN.replace('top: "y"', 'name: "again"'), "net:3:46: name is given more than once"),
        (CLEAN[:-3], "net:3:7: this block lacks its closing '}'"),
        (CLEAN.replace("small", r"C:\Users"), "forward slashes"),
        ('layers { name: "x" type: "ReLU" }', "belongs in a 'layer' block"),
        (CLEAN + "layers { type: RELU }", "mixes 'layer' with the older 'layers'"),
        ('input: "x" input_dim: 1 input_dim: 3', "four input_dim values"),
        ("# nothing\n", "empty"),
        ('net: "train.prototxt"\nbase_lr: 0.1', "solver"),
        ("\n<!DOCTYPE html><html>", "HTML"),
        ("version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (CLEAN.encode("utf-16").decode("latin-1"), "UTF-16"),
    ],
)
def test_mistakes_are_named(tmp_path, content, complaint):
    (tmp_path / "net").write_bytes(content.encode("latin-1" if "\0" in content else "utf-8"))
    with pytest.raises(CaffeError, match=complaint) as caught:
        require_understood(read_net(tmp_path / "net"))
    assert str(caught.value).startswith(str(tmp_path / "net"))


def test_an_error_quotes_only_part_of_a_long_line():
    with pytest.raises(CaffeError) as caught:
        parse_net("layer { " * 5000)
    assert len(str(caught.value)) < 300


def test_v1_layers_and_inputs_are_upgraded():
    old = """
        input: "x" input_dim: [1, 3, 8, 8]
        layers { name: "d" type: IMAGE_DATA top: "d" image_data_param { source: "s" scale: 2 crop_size: 4 } }
        layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" param: "w" blobs_lr: [1, 2] weight_decay: 0
                 convolution_param { num_output: 2 kernel_size: 3 } include { phase: TEST } }
        layers { name: "l" type: SOFTMAX_LOSS bottom: "c" loss_weight: 0.5 }
    """
    assert parse_net(old) == current("""
        layer { name: "input" type: "Input" top: "x" input_param { shape { dim: [1, 3, 8, 8] } } }
        layer { name: "d" type: "ImageData" top: "d" image_data_param { source: "s" }
                transform_param { scale: 2 crop_size: 4 } }
        layer { name: "c" type: "Convolution" bottom: "x" top: "c" include { phase: TEST }
                param { name: "w" lr_mult: 1 decay_mult: 0 } param { lr_mult: 2 }
                convolution_param { num_output: 2 kernel_size: 3 } }
        layer { name: "l" type: "SoftmaxWithLoss" bottom: "c" loss_weight: 0.5 }
    """)


def test_v0_layers_are_upgraded_and_their_padding_folded():
    old = """
        layers { layer { name: "d" type: "data" source: "db" batchsize: 4 cropsize: 9 meanfile: "m" } top: "x" }
        layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "padded" }
        layers { layer { name: "c" type: "conv" num_output: 3 kernelsize: 5 biasterm: false blobs_lr: 1
                         weight_filler { type: "xavier" } } bottom: "padded" top: "c" }
        layers { layer { name: "o" type: "pool" pool: AVE kernelsize: 3 stride: 2 } bottom: "c" top: "o" }
        layers { layer { name: "f" type: "innerproduct" num_output: 2 } bottom: "o" top: "f" }
    """
    assert parse_net(old) == current("""
        layer { name: "d" type: "Data" top: "x" data_param { source: "db" batch_size: 4 }
                transform_param { crop_size: 9 mean_file: "m" } }
        layer { name: "c" type: "Convolution" bottom: "x" top: "c" param { lr_mult: 1 } convolution_param {
                num_output: 3 kernel_size: 5 pad: 2 bias_term: false weight_filler { type: "xavier" } } }
        layer { name: "o" type: "Pooling" bottom: "c" top: "o" pooling_param { pool: AVE kernel_size: 3 stride: 2 } }
        layer { name: "f" type: "InnerProduct" bottom: "o" top: "f" inner_product_param { num_output: 2 } }
    """)


def test_every_v1_type_names_a_layer():
    from caffe_layers import LAYER_TYPES
    from caffe_prototxt.schema import V1LayerParameter

    names = [name for name in V1LayerParameter.LayerType.DESCRIPTOR.values_by_name if name != "NONE"]
    upgraded = parse_net("".join(f"layers {{ type: {name} }}" for name in names))
    assert {layer.type for layer in upgraded.layer} - set(LAYER_TYPES) == set()


def test_a_binary_net_with_a_forks_fields_is_refused(tmp_path):
    (tmp_path / "net").write_bytes(b"\xa2\x06\x07" + b"\x0a\x01a" + b"\x80\xfa\x01\x01")  # field 4000 in a layer
    with pytest.raises(CaffeError, match="give a fork's net as text"):
        read_net(tmp_path / "net")


def test_a_binary_net_with_a_name_that_is_not_utf8_is_read(tmp_path):
    (tmp_path / "net").write_bytes(NetParameter(layer=[{"top": ["x"]}]).SerializeToString().replace(b"x", b"\x80"))
    assert read_net(tmp_path / "net").layer[0].top == ["\uef80"]
