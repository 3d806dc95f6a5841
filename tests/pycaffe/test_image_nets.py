import numpy as np

import caffe
from tests.pycaffe.scenarios import small_model, values


def test_the_detectors_context_beyond_the_image_is_the_mean(tmp_path):
    net = caffe.Detector(*small_model(tmp_path), mean=np.array([10, 20, 30]), raw_scale=100, context_pad=2)
    crop = net.crop(np.ones((40, 40, 3), np.float32), np.array([0, 0, 15, 15]))
    expected = np.broadcast_to([0.1, 0.2, 0.3], (8, 8, 3)).copy()
    expected[2:, 2:] = 1
    np.testing.assert_allclose(crop, expected, atol=1e-6)


def test_the_classifier_averages_each_images_ten_crops(tmp_path):
    files, images = small_model(tmp_path), [values(11, 10, 3), values(11, 10, 3, seed=1)]
    each = caffe.Classifier(*files).predict(caffe.io.oversample(images, (8, 8)), oversample=False)
    found = caffe.Classifier(*files, image_dims=(11, 10)).predict(images)
    np.testing.assert_allclose(found, [each[:10].mean(axis=0), each[10:].mean(axis=0)], atol=1e-5)
