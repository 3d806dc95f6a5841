import numpy as np

import caffe
from caffe_prototxt.schema import Datum
from tests.layers.data.support import database, write_database
from tests.support import make_net


def test_training_crops_and_mirrors_at_random_with_the_mean_in_step(in_tmp):
    image = np.arange(9, dtype=np.uint8).reshape(1, 3, 3)
    write_database([Datum(channels=1, height=3, width=3, data=image.tobytes())])
    mean = caffe.Blob((1, 1, 3, 3))
    mean.data[...] = -9 * image.astype(float)
    (in_tmp / "mean").write_bytes(mean.to_proto().SerializeToString())
    net = make_net(database(200, "crop_size: 2 mirror: true mean_file: 'mean' scale: 0.5"), phase=caffe.TRAIN)
    crops = [5 * image[:, top : top + 2, left : left + 2] for top in (0, 1) for left in (0, 1)]
    expected = {tuple(crop[..., ::step].ravel()) for crop in crops for step in (1, -1)}
    assert {tuple(crop.ravel()) for crop in net.forward()["data"]} == expected


def test_large_records_are_transformed_by_several_threads(in_tmp):
    images = np.random.default_rng(0).integers(256, size=(9, 3, 260, 250), dtype=np.uint8)
    write_database(Datum(channels=3, height=260, width=250, data=image.tobytes(), label=-1) for image in images)
    outputs = make_net(database(9, "crop_size: 248 mean_value: [1, 2, 3] scale: 2")).forward()
    np.testing.assert_array_equal(outputs["data"], 2 * (images[..., 6:254, 1:249] - np.c_[[1, 2, 3]][..., None]))
    assert outputs["label"].tolist() == [-1] * 9
