"""The detectors' layers, against their definitions taken one box at a time, and against values from OpenCV 4."""

import itertools
import math
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffe
from caffe_core.ops import NonMaxSuppression
from caffe_kernels import host_suppressor
from caffe_layers.detection.boxes import suppress, top_scores
from tests.layers.support import assert_refused, run_layer
from tests.support import FORCE, assert_close, inputs, layer, make_net, normal

SEEDS = st.integers(0, 999)
OPENCV_PRIORS = [
    [0.125, 0.25, 0.375, 0.75],
    [0.07322, 0.14645, 0.42678, 0.85355],
    [0.07322, 0.32322, 0.42678, 0.67678],
    [0.16161, 0.14645, 0.33839, 0.85355],
    [0.625, 0.25, 0.875, 0.75],
    [0.57322, 0.14645, 0.92678, 0.85355],
    [0.57322, 0.32322, 0.92678, 0.67678],
    [0.66161, 0.14645, 0.83839, 0.85355],
]
# The anchors that py-faster-rcnn's models were trained with.
ANCHOR_SIZES = [(scale * w, scale * h) for w, h in [(23, 12), (16, 16), (11, 22)] for scale in (8, 16, 32)]


@given(SEEDS, st.sampled_from([0, 5, 300, 40_000]), st.sampled_from([2, 50, 10**6]), st.sampled_from([-np.inf, 0, 40]))
def test_each_ranking_starts_a_stable_sort_and_the_last_is_all_of_it(seed, count, levels, floor):
    scores = np.random.default_rng(seed).integers(-levels, levels, size=count).astype(np.float32)
    expected = np.argsort(-scores, kind="stable")[: (scores > floor).sum()]
    *earlier, last = top_scores(scores, floor)
    assert np.array_equal(last, expected) and all(np.array_equal(each, expected[: len(each)]) for each in earlier)


@given(SEEDS, st.sampled_from([0, 1, 30, 700]), st.sampled_from([0, 3, 1000]), st.sampled_from([(0.3, 1), (0.9, 0.95)]))
def test_the_kernel_suppresses_what_the_plain_function_does(seed, count, most, nms):
    rng = np.random.default_rng(seed)
    boxes = np.float32(box(*rng.integers(40, size=(2, count)), *rng.integers(-1, 12, size=(2, count))))
    boxes[0, 5::50] = np.nan
    arguments = NonMaxSuppression(nms[0], most, nms[1]), boxes, rng.integers(2, size=count)
    with np.errstate(invalid="ignore"):
        assert host_suppressor()(*arguments).tolist() == suppress(*arguments).tolist()


def test_prior_boxes_are_opencvs(device):
    param = "prior_box_param { min_size: 10 max_size: 20 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }"
    boxes, variances = run_layer("PriorBox", param, f=normal(1, 2, 1, 2), image=normal(1, 3, 20, 40))[0]
    assert_close(boxes.reshape(-1, 4), OPENCV_PRIORS, 1e-4)
    assert_close(variances, [0.1, 0.1, 0.2, 0.2] * 8)


def box(x, y, width, height):
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def test_prior_boxes_drop_fractions_of_sizes_and_follow_a_reshape_after_a_convolution(device):
    net = make_net(
        inputs(x=(1, 3, 2, 3)),
        layer("Convolution", "x", "f", "convolution_param { num_output: 4 kernel_size: 1 }"),
        layer("PriorBox", "f x", "y", "prior_box_param { min_size: 2.9 clip: true offset: 0 }"),
    )
    for height, width in [(2, 3), (2, 3), (2, 3), (4, 2), (2, 3)]:
        net.blobs["x"].reshape(1, 3, height, width)
        expected = [np.divide(box(x, y, 2, 2), (width, height) * 2) for y in range(height) for x in range(width)]
        assert_close(net.forward()["y"][0, 0], np.clip(expected, 0, 1).ravel())
        net.blobs["y"].data[...] = 7


def overlap(a, b):
    sides = [max(min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]), 0) for axis in (0, 1)]
    common = sides[0] * sides[1]
    return common and common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)


def greedy(candidates, threshold, eta=1):
    """Each candidate ends with its box."""
    kept = []
    for candidate in candidates:
        if all(overlap(candidate[-4:], other[-4:]) <= threshold for other in kept):
            kept.append(candidate)
            threshold *= eta if threshold > 0.5 else 1
    return kept


@given(
    seed=SEEDS,
    classes=st.integers(1, 4),
    background=st.sampled_from([0, 1, -1]),
    code=st.sampled_from(["CORNER", "CENTER_SIZE", "CORNER_SIZE"]),
    shared=st.booleans(),
    encoded=st.booleans(),
    top_k=st.sampled_from([-1, 3, 70]),
    keep=st.sampled_from([-1, 5, 60]),
    nms=st.sampled_from([(0.3, 1), (0.8, 0.9)]),
)
def test_detection_output(seed, classes, background, code, shared, encoded, top_k, keep, nms):
    rng, count = np.random.default_rng(seed), 90
    priors = np.transpose(box(*rng.random((2, count)), *rng.uniform(0.2, 0.6, (2, count))))
    variances = rng.uniform(0.1, 0.2, (count, 4))
    offsets = rng.normal(0, 0.3, (2, count, 1 if shared else classes, 4))
    scores = rng.permutation(2 * count * classes).reshape(2, count, classes) / (2 * count * classes)

    def decoded(prior, move):
        sizes = np.tile(prior[2:] - prior[:2], 2)
        if code == "CENTER_SIZE":
            return box(*(prior[:2] + prior[2:]) / 2 + move[:2] * sizes[:2], *np.exp(move[2:]) * sizes[:2])
        return prior + move * (1 if code == "CORNER" else sizes)

    expected = []
    for image in range(2):
        found = []
        for label in set(range(classes)) - {background}:
            moves = offsets[image, :, 0 if shared else label] * (1 if encoded else variances)
            rows = [(image, label, scores[image, n, label], *decoded(priors[n], moves[n])) for n in range(count)]
            rows = sorted((row for row in rows if row[2] > 0.2001), reverse=True)
            found += greedy(rows[: top_k if top_k >= 0 else None], *nms)
        best = sorted(found, key=lambda row: -row[2])[: keep if keep >= 0 else None]
        expected += sorted(best, key=lambda row: row[1])
    param = f"""detection_output_param {{ num_classes: {classes} background_label_id: {background} code_type: {code}
        share_location: {shared} variance_encoded_in_target: {encoded} keep_top_k: {keep} confidence_threshold: 0.2001
        nms_param {{ top_k: {top_k} nms_threshold: {nms[0]} eta: {nms[1]} }} }}"""
    arrays = {"loc": offsets.reshape(2, -1), "conf": scores.reshape(2, -1)}
    found = run_layer("DetectionOutput", param, **arrays, priors=np.reshape([priors, variances], (1, 2, -1)))
    assert_close(found[0, 0], expected or [[0] + [-1] * 6, [1] + [-1] * 6])


def test_more_detections_than_before_leave_the_plans_and_their_memory_alone(device):
    param = "detection_output_param { num_classes: 2 confidence_threshold: 0.5 }"
    net = make_net(
        inputs(loc=(1, 400), conf=(1, 200), priors=(1, 2, 400)), layer("DetectionOutput", "loc conf priors", "y", param)
    )
    memory = net.blobs["y"].memory["data"]
    for count in (1, 100, 3):
        net.blobs["conf"].data[...] = np.arange(200) < 2 * count
        assert net.forward()["y"].shape == (1, 1, count, 7) and net.blobs["y"].memory["data"] is memory


@given(SEEDS, st.sampled_from([10, 150, 6000]), st.sampled_from([4, 300]), st.sampled_from([1, 6]))
def test_proposals(seed, before, after, zoom):
    rng = np.random.default_rng(seed)
    scores, offsets = rng.permutation(18 * 20).reshape(1, 18, 4, 5), rng.normal(0, 0.4, (1, 36, 4, 5))
    rows = []
    for (anchor, (w, h)), y, x in itertools.product(enumerate(ANCHOR_SIZES), range(4), range(5)):
        dx, dy, dw, dh = offsets[0, 4 * anchor : 4 * anchor + 4, y, x]
        corners = box(64 * x + 8 + dx * w, 64 * y + 8 + dy * h, w * math.exp(dw), h * math.exp(dh))
        left, top, right, bottom = np.clip(corners, 0, [319, 255, 319, 255])
        if min(right - left, bottom - top) + 1 >= 16 * zoom:
            rows.append((scores[0, 9 + anchor, y, x], left, top, right + 1, bottom + 1))
    expected = np.array(greedy(sorted(rows, reverse=True)[:before], 0.7)[:after]) - [0, 0, 0, 1, 1]
    param = f"proposal_param {{ feat_stride: 64 pre_nms_topn: {before} post_nms_topn: {after} }}"
    found = run_layer("Proposal", param, scores=scores, offsets=offsets, info=np.array([[256, 320, zoom]]))
    assert_close(found, expected * [0, 1, 1, 1, 1])


def python_proposal(param_str, anchors=9, phase=caffe.TEST):
    param = f'python_param {{ module: "rpn.proposal_layer" layer: "ProposalLayer" param_str: "{param_str}" }}'
    shapes = inputs(scores=(1, 2 * anchors, 45, 45), offsets=(1, 4 * anchors, 45, 45), im_info=(1, 3))
    return make_net(shapes, layer("Python", "scores offsets im_info", "rois", param), phase=phase)


@pytest.mark.parametrize(
    ("param_str", "anchors", "phase", "regions"),
    [
        ("'feat_stride': 16", 9, caffe.TEST, 300),
        ("feat_stride: 16", 9, caffe.TRAIN, 2000),
        (r"'feat_stride': 16 \n'scales': !!python/tuple [4, 8, 16, 32]", 12, caffe.TEST, 300),
        ("{'feat_stride': 16, 'ratios': [0.333, 1], 'scales': [2, 3, 5, 9]}", 8, caffe.TEST, 300),
    ],
)
def test_proposal_stands_in_for_the_absent_python_layer(param_str, anchors, phase, regions, device):
    net = python_proposal(param_str, anchors, phase)
    scores, offsets = (normal(*net.blobs[name].shape) for name in ("scores", "offsets"))
    rois = net.forward(scores=scores, offsets=offsets, im_info=np.array([[720, 720, 1]]))["rois"]
    assert rois.shape == (regions, 5) and rois.min() == 0 and rois.max() == 719


def test_the_stand_in_refuses_what_it_does_not_know():
    with pytest.raises(caffe.CaffeError, match=r"layer 'rois'.*knows no 'levels'"):
        python_proposal("{'feat_stride': 16, 'levels': 4}")
    with pytest.raises(caffe.CaffeError, match="im_info must hold the image's height, width and scale"):
        python_proposal("'feat_stride': 16").forward()


def test_the_users_own_proposal_layer_comes_first(tmp_path, monkeypatch):
    (tmp_path / "rpn").mkdir()
    (tmp_path / "rpn" / "proposal_layer.py").write_text(
        "import caffe\nclass ProposalLayer(caffe.Layer):\n"
        "    def setup(self, bottom, top): pass\n    def reshape(self, bottom, top): top[0].reshape(17, 5)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert python_proposal("").blobs["rois"].data.shape == (17, 5)
    finally:
        del sys.modules["rpn"], sys.modules["rpn.proposal_layer"]


def maximum_bins(first, last, bins):
    start, end = (int(value / 4 + math.copysign(0.5, value)) for value in (first, last))
    size = np.float32(max(end - start + 1, 1)) / bins
    return [(start + math.floor(n * size), start + math.ceil((n + 1) * size)) for n in range(bins)]


def average_bins(first, last, bins):
    start, end = (int(value + math.copysign(0.5, value)) for value in (first, last))
    size = np.float32(max((end + 1 - start) / 4, 0.1)) / bins
    return [(math.floor(n * size + start / 4), math.ceil((n + 1) * size + start / 4)) for n in range(bins)]


@pytest.mark.parametrize("averages", [False, True])
@pytest.mark.parametrize(("seed", "tuned"), [(0, False), *((seed, True) for seed in range(5))])
def test_region_pooling_with_ties_and_regions_that_are_outside_or_inverted(averages, seed, tuned, device):
    rng = np.random.default_rng(seed)
    x, dy = rng.integers(-9, 2, (2, 18, 19, 13)), rng.normal(size=(30, 2 if averages else 18, 3, 3))
    regions = np.column_stack([rng.integers(2, size=30), rng.integers(-60, 200, (30, 4)) / 2])
    regions[:20, 1:] = np.sort(regions[:20, 1:].reshape(20, 2, 2), axis=1).reshape(20, 4)
    expected, dx = np.zeros(dy.shape), np.zeros(x.shape)
    for place in np.ndindex(dy.shape):
        (image, *corners), (_, channel, i, j) = regions[place[0]], place
        bins = average_bins if averages else maximum_bins
        window = (slice(*np.maximum(bins(*corners[axis::2], 3)[n], 0)) for axis, n in ((1, i), (0, j)))
        area = (int(image), (channel * 3 + i) * 3 + j if averages else channel, *window)
        if x[area].size:
            shares = np.full(x[area].size, 1 / x[area].size) if averages else np.eye(x[area].size)[x[area].argmax()]
            expected[place] = shares @ x[area].ravel()
            dx[area] += dy[place] * shares.reshape(x[area].shape)
    kind, param = [
        ("ROIPooling", "roi_pooling_param { pooled_h: 3 pooled_w: 3 spatial_scale: 0.25 }"),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 2 group_size: 3 spatial_scale: 0.25 }"),
    ][averages]
    net = make_net(FORCE, inputs(x=x.shape, r=(1, 5)), layer(kind, "x r", "y", param), tuned=tuned)
    net.blobs["r"].reshape(30, 5)
    for _ in range(3):  # The first pass, the capture and a replay.
        assert_close(net.forward(x=x, r=regions)["y"], expected)
        assert_close(net.backward(y=dy)["x"], dx)
    net.blobs["r"].data[3, 0] = 2
    with pytest.raises(caffe.CaffeError, match="a region's image 2 is outside the range 0 to 1"):
        net.forward()
    net.blobs["r"].reshape(0, 5)
    assert net.forward()["y"].shape == (0, *dy.shape[1:]) and not net.backward()["x"].any()


@pytest.mark.parametrize(
    ("kind", "param"),
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 7 pooled_w: 6 spatial_scale: 0.3 }"),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 4 group_size: 7 spatial_scale: 0.3 }"),
    ],
)
def test_kernels_round_each_edge_as_the_plain_layer_does(kind, param, device):
    regions = np.column_stack([np.zeros(60), np.sort(np.random.default_rng(0).integers(-9, 99, (60, 4)))])
    regions[:4, 3], x = [np.nan, np.inf, -np.inf, 1e30], normal(1, 196, 30, 25)
    lines = inputs(x=x.shape, r=regions.shape), layer(kind, "x r", "y", param)
    assert_close(*(make_net(*lines, tuned=tuned).forward(x=x, r=regions)["y"] for tuned in (True, False)))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("version", ["2", "3", "3 with uncertainties"])
def test_yolo(version, device):
    numbers, sizes = (8 if "with" in version else 4), [(1, 2), (3, 2), (20, 30), (40, 25)]
    maps = [normal(2, 2 * (numbers + 4), *grid, seed=grid[0]) for grid in [(3, 4), (6, 8)]]
    anchors = [sizes[:2]] * 2 if version == "2" else [np.divide(sizes[2:], 32), np.divide(sizes[:2], 16)]
    expected = []
    for image in range(2):
        rows = []
        for cells, own in zip(maps, anchors, strict=True):
            height, width = cells.shape[2:]
            for anchor, y, x in np.ndindex(2, height, width):
                *where, present, a, b, c = cells[image, :, y, x].reshape(2, -1)[anchor]
                chances = (
                    np.exp([a, b, c]) / np.exp([a, b, c]).sum() if version == "2" else sigmoid(np.array([a, b, c]))
                )
                if numbers == 8:
                    where, chances = where[::2], chances * (1 - sigmoid(np.array(where[1::2])).mean())
                centre = (x + sigmoid(where[0])) / width, (y + sigmoid(where[1])) / height
                corners = box(*centre, *np.exp(where[2:]) * own[anchor] / (width, height))
                rows += [(image, n, chance * sigmoid(present), *corners) for n, chance in enumerate(chances, 1)]
        expected += greedy(sorted((row for row in rows if row[2] > 0.2), key=lambda row: -row[2]), 0.45)
    common = f"num_classes: 3 num_box: 2 confidence_threshold: 0.2 biases: {np.ravel(sizes).tolist()}"
    third = f"mask: [2, 3, 0, 1] anchors_scale: [32, 16] gaussian_box: {numbers == 8}"
    if version == "2":
        kind, param = "YoloDetectionOutput", f"yolo_detection_output_param {{ {common} }}"
    else:
        kind, param = "Yolov3DetectionOutput", f"yolov3_detection_output_param {{ {common} {third} }}"
    assert len(expected) > 20
    assert_close(run_layer(kind, param, coarse=maps[0], fine=maps[1])[0, 0], expected)


def test_prior_boxes_need_the_images_size():
    assert_refused("PriorBox", "prior_box_param { min_size: 3 }", "needs the image")


def test_detections_in_pixels_are_opencvs():
    """The second box is suppressed only because its edges count."""
    param = """detection_output_param { num_classes: 2 code_type: CENTER_SIZE nms_param { nms_threshold: 0.4 }
        normalized_bbox: false clip: true }"""
    arrays = {
        "loc": np.array([[0] * 12 + [1, -1, 2, 3]]),
        "conf": np.array([[0, 0.9, 0, 0.8, 0, 0.7, 0, 0.6]]),
        "priors": np.array([[[0, 0, 3, 3, 2, 0, 5, 3, 10, 20, 19, 29, 40, 30, 55, 45], [0.2] * 16]]),
    }
    found = run_layer("DetectionOutput", param, **arrays, image=np.zeros((1, 1, 50, 60)))
    assert_close(found[0, 0, :, 3:], [[0, 0, 4, 4], [10, 20, 20, 30], [39.265404, 20.223049, 59, 49]])
    with pytest.raises(caffe.CaffeError, match="the image as a fourth bottom"):
        run_layer("DetectionOutput", param, **arrays)
