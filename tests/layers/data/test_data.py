import numpy as np
import pytest

import caffe
from caffe_layers.data import samples
from caffe_prototxt.schema import Datum
from tests.layers.data.support import IMAGES, database, take, write_database
from tests.support import layer, make_net


def test_records_come_in_order_and_wrap_mid_batch_for_two_nets_at_once(device, in_tmp):
    samples.write_lmdb(in_tmp)
    for net in [make_net(database()), make_net(database())]:
        np.testing.assert_array_equal(take(net, 12, "data"), np.tile(IMAGES, (5, 1, 1, 1)))


def test_a_batch_of_one_follows_each_records_shape(device, in_tmp):
    write_database(Datum(channels=1, height=1, width=width, float_data=[-1] * width) for width in (2, 5, 3))
    net = make_net(database(1), layer("AbsVal", "data", "size"), layer("Reduction", "size", "sum"))
    assert [float(net.forward()["sum"]) for _ in range(7)] == [2, 5, 3, 2, 5, 3, 2]


@pytest.mark.parametrize("classes", [[0, 127, 128, -1], [0, 1, 2, 127]], ids=["of several lengths", "of one length"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 40, 48), (3, 64, 96), (3, 75, 75)])
def test_records_read_in_bulk_are_mirrored_and_labelled_like_any(shape, classes, in_tmp, device):
    images, labels = np.random.default_rng(0).integers(256, size=(24, *shape), dtype=np.uint8), classes * 6
    records = [
        Datum(channels=3, height=shape[1], width=shape[2], data=image.tobytes(), label=label, encoded=False)
        for image, label in zip(images, labels, strict=True)
    ]
    records[-1].ClearField("data")
    records[-1].float_data.extend(images[-1].ravel())
    write_database(records)
    order, net = sorted(range(24), key=str), make_net(database(6, "crop_size: 3 mirror: true mean_value: 9"))
    top, left = ((size - 3) // 2 for size in shape[1:])
    crops, found = images[order, :, top : top + 3, left : left + 3] - 9.0, take(net, 4, "data")
    plain, mirrored = ((found == crops[..., ::step]).all(axis=(1, 2, 3)) for step in (1, -1))
    assert (plain != mirrored).all() and plain.any() and mirrored.any()
    assert take(net, 4, "label").tolist() == [labels[index] for index in order]


def test_a_record_of_the_same_size_and_another_shape_is_noticed(in_tmp):
    write_database(Datum(channels=1, height=height, width=6 // height, data=b"abcdef") for height in (2, 2, 2, 3))
    net = make_net(database(2))
    net.forward()
    with pytest.raises(caffe.CaffeError, match="differ in shape: 1x2x3 and 1x3x2"):
        net.forward()
