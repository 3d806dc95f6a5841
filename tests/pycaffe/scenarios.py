"""Uses of pycaffe that run alike under BVLC Caffe and here. Each returns arrays by name.

To record BVLC's, run this file in its folder under that Caffe's Python. The recording is from release 1.0 with
scikit-image 0.15 and SciPy 1.5.
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import caffe
from caffe import layers as L
from caffe import params as P

RECORDING = Path(__file__).with_name("recorded.npz")


def values(*shape, seed=0):
    return np.random.RandomState(seed).rand(*shape).astype(np.float32)


def saved_image(path, pixels):
    Image.fromarray(pixels).save(str(path))
    return str(path)


def small_model(folder):
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [4, 3, 8, 8]})
    n.conv = L.Convolution(n.data, num_output=2, kernel_size=3)
    n.score = L.InnerProduct(L.TanH(n.conv), num_output=3)
    model, weights = folder / "net.prototxt", folder / "net.caffemodel"
    model.write_text("force_backward: true\n" + str(n.to_proto()))
    net = caffe.Net(str(model), caffe.TEST)
    for seed, blob in enumerate(net.params["conv"][:2]):
        blob.data[...] = values(*blob.shape, seed=seed) - 0.5
    net.params["score"][0].data[...] = values(3, 72) - 0.5
    net.save(str(weights))
    return str(model), str(weights)


def resizing(folder):
    sizes = [((9, 7), (14, 16)), ((37, 23), (8, 9)), ((5, 41), (11, 3)), ((6, 6), (6, 6)), ((3, 9), (1, 1))]
    return {
        f"{old} {new} {channels} {order}": caffe.io.resize_image(300 * values(*old, channels) - 20, new, order)
        for old, new in sizes
        for channels, order in [(3, 1), (1, 1), (3, 3), (2, 1)]
    }


def nearest(folder):
    return {str(count): caffe.io.resize_image(values(7, 10, count), (12, 6), 0) for count in (3, 4)}


def loading(folder):
    pixels = (values(5, 6, 4) * 255).astype(np.uint8)
    kinds = {"rgb": pixels[..., :3], "rgba": pixels, "grey": pixels[..., 0], "deep": pixels[..., 0].astype("u2") * 251}
    return {
        f"{kind} {color}": caffe.io.load_image(saved_image(folder / f"{kind}.png", image), color)
        for kind, image in kinds.items()
        for color in (True, False)
    }


def transforming(folder):
    transformer = caffe.io.Transformer({"data": (1, 3, 5, 4)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", np.array([104, 117, 123]))
    transformer.set_input_scale("data", 0.017)
    item = transformer.preprocess("data", values(9, 11, 3))
    crops = caffe.io.oversample([values(7, 8, 2), values(7, 8, 2, seed=1)], (4, 3))
    return {"item": item, "back": transformer.deprocess("data", item[None]), "crops": crops}


def messages(folder):
    pixels = (values(2, 3, 4) * 255).astype(np.uint8)
    serialized = {
        "blob": caffe.io.array_to_blobproto(values(2, 3).astype(float), values(2, 3, seed=1)).SerializeToString(),
        "vector": caffe.io.arraylist_to_blobprotovector_str([values(2), values(1, 3)]),
        "bytes": caffe.io.array_to_datum(pixels, 7).SerializeToString(),
        "floats": caffe.io.array_to_datum(values(1, 2, 2)).SerializeToString(),
    }
    return {name: np.frombuffer(content, np.uint8) for name, content in serialized.items()}


def specifying(folder):
    n = caffe.NetSpec()
    source = {"source": "db", "backend": P.Data.LMDB, "batch_size": 8, "transform_param": {"mean_value": [1, 2]}}
    n.data, n.label = L.Data(ntop=2, include={"phase": caffe.TRAIN}, **source)
    n["a/b"] = L.Convolution(n.data, kernel_size=3, param=[{"lr_mult": 1}, {"lr_mult": 2}], name="first")
    n.relu = L.ReLU(n["a/b"], in_place=True)
    left, right = L.Slice(L.LRN(n.relu, local_size=3), ntop=2, slice_point=1)
    n.sum = L.Eltwise(L.Pooling(right, pool=P.Pooling.AVE), L.Pooling(left), operation=P.Eltwise.MAX)
    n.up = L.Deconvolution(n.sum, convolution_param={"stride": 2, "weight_filler": {"type": "bilinear"}})
    n.own = L.Python(n.up, module="m", layer="C", loss_weight=2)
    n.silence = L.Silence(n.label, ntop=0)
    nets = {"named": n.to_proto(), "unnamed": caffe.to_proto(n.own, n.label)}
    return {name: np.frombuffer(net.SerializeToString(), np.uint8) for name, net in nets.items()}


def batching(folder):
    model, weights = small_model(folder)
    net = caffe.Net(model, caffe.TEST, 0, None, weights)
    data, diffs = net.forward_backward_all(data=values(6, 3, 8, 8), score=values(6, 3))
    found = net.forward_all(blobs=["conv"], data=values(9, 3, 8, 8))
    return {"conv": found["conv"], "score": found["score"], "with diffs": data["score"], "diffs": diffs["data"]}


def classifying(folder):
    options = {"mean": np.array([0.5, 1, 1.5]), "input_scale": 0.7, "raw_scale": 2, "channel_swap": (2, 1, 0)}
    net = caffe.Classifier(*small_model(folder), image_dims=(11, 10), **options)
    images = [values(20, 13, 3), values(7, 9, 3), values(11, 10, 3)]
    return {"centre": net.predict(images, oversample=False)}  # Oversampling fails in 1.0 under Python 3.


def detecting(folder):
    net = caffe.Detector(*small_model(folder), mean=np.array([0.5, 1, 1.5]), raw_scale=2)
    path = saved_image(folder / "scene.png", (values(30, 40, 3) * 255).astype(np.uint8))
    found = net.detect_windows([(path, np.array([[0, 0, 12, 9], [5, 20, 30, 33]]))])
    return {key: np.array([each[key] for each in found]) for key in ("window", "prediction")}


SCENARIOS = [resizing, nearest, loading, transforming, messages, specifying, batching, classifying, detecting]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = {f"{run.__name__}/{name}": array for run in SCENARIOS for name, array in run(Path(scratch)).items()}
    np.savez_compressed(str(RECORDING), **results)
