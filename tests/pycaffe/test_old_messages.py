import numpy as np
import pytest
from google.protobuf import text_format

import caffe
from caffe.proto.caffe_pb2 import NetParameter


@pytest.mark.parametrize(
    "layers",
    [
        'layers { name: "r" type: RELU bottom: "x" top: "y" }',
        'layers { layer { name: "r" type: "relu" } bottom: "x" top: "y" }',
        'layer { name: "r" type: "ReLU" bottom: "x" top: "y" }',
    ],
)
def test_a_message_in_an_old_syntax_is_upgraded_and_left_as_it_was(layers):
    message, original = (
        text_format.Parse(f'input: "x" input_dim: [1, 1, 1, 2] {layers}', NetParameter()) for _ in "ab"
    )
    assert caffe.Net(message, caffe.TEST).forward(x=np.array([[[[-1, 2]]]]))["y"].ravel().tolist() == [0, 2]
    assert message == original
