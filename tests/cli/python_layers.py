"""Python layers as users write them. The derivatives are calculus's; those of the WRONG ones are spoiled."""

import random

import numpy as np

import caffe


class Base(caffe.Layer):
    def setup(self, bottom, top):
        pass

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)


def pointwise(value, slope, dtype=np.float64):
    class Pointwise(Base):
        def forward(self, bottom, top):
            top[0].data[...] = value(bottom[0].data.astype(dtype))

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff.astype(dtype) * slope(bottom[0].data.astype(dtype))

    return Pointwise


def noisy(draw, error=1):
    class Noisy(Base):
        def setup(self, bottom, top):
            self.rng, self.calls, self.past = np.random.default_rng(), 0, []

        def forward(self, bottom, top):
            self.calls += 1
            self.factor = draw(self, bottom[0].data.shape)
            top[0].data[...] = bottom[0].data * self.factor

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff * self.factor * error

    return Noisy


def loss(value, slope, dtype=np.float64, strict=False):
    """Like Caffe's example, it ignores the top's diff."""

    class Loss(Base):
        def reshape(self, bottom, top):
            top[0].reshape(1)

        def forward(self, bottom, top):
            top[0].data[...] = value(*(blob.data.astype(dtype) for blob in bottom)).sum() / bottom[0].num

        def backward(self, top, propagate_down, bottom):
            assert not (strict and propagate_down[1]), "labels have no gradient"
            bottom[0].diff[...] = slope(*(blob.data.astype(dtype) for blob in bottom)) / bottom[0].num

    return Loss


def scale(error=1, dtype=np.float64, adds=True):
    class Scale(Base):
        def setup(self, bottom, top):
            self.blobs.add_blob(1)
            self.blobs.add_blob(1)
            self.blobs[0].data[...] = 1
            self.weight = self.blobs[0].data

        def forward(self, bottom, top):
            self.blobs[1].data[...] += bottom[0].data.mean()  # a statistic, which learns nothing
            top[0].data[...] = bottom[0].data.astype(dtype) * np.sqrt(self.weight.astype(dtype))

        def backward(self, top, propagate_down, bottom):
            root, diff = np.sqrt(self.blobs[0].data), self.blobs[0].diff
            diff[...] = adds * diff + error * (top[0].diff * bottom[0].data).sum() / (2 * root)
            bottom[0].diff[...] = top[0].diff * root

    return Scale


def product(graded):
    class Product(Base):
        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data * bottom[1].data

        def backward(self, top, propagate_down, bottom):
            for index in range(graded):
                bottom[index].diff[...] = top[0].diff * bottom[1 - index].data

    return Product


class Accumulating(Base):
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] += top[0].diff


class OnlyFloat32(Accumulating):
    def backward(self, top, propagate_down, bottom):
        assert bottom[0].data.dtype == np.float32
        bottom[0].diff[...] = top[0].diff


class Softmax(Base):
    def forward(self, bottom, top):
        top[0].data[...] = softmax(bottom[0].data.astype(np.float32))

    def backward(self, top, propagate_down, bottom):
        y, diff = top[0].data, top[0].diff
        bottom[0].diff[...] = y * (diff - (diff * y).sum(axis=1, keepdims=True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def tanh_slope(x):
    return 1 - np.tanh(x) ** 2


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def one_hot(x, labels):
    return np.eye(x.shape[1], dtype=x.dtype)[labels.astype(int)]


def cross_entropy(p, y):
    return -np.where(y == 1, np.log(p), np.log(1 - p))


def cross_entropy_slope(p, y):
    return (p - y) / (p * (1 - p))


def clipped(function):
    return lambda p, y: function(np.clip(p, 1e-7, 1 - 1e-7), y)


def checked_root(x):
    assert (x > 0).all()
    return np.sqrt(x)


def softmax_loss(error=1, **options):
    return loss(
        lambda x, y: -np.log(softmax(x)[one_hot(x, y) > 0]),
        lambda x, y: error * (softmax(x) - one_hot(x, y)),
        **options,
    )


def but_one(slopes):
    slopes.flat[2] = 0
    return slopes


_generator = np.random.RandomState()
F16, F32 = np.float16, np.float32

# Those named Loss take (6, 5) scores and (6,) labels, and those named Pair or PairLoss two like bottoms.
RIGHT = {
    "Single": pointwise(np.tanh, tanh_slope, F32),
    "Half": pointwise(np.tanh, tanh_slope, F16),
    "HalfResidual": pointwise(lambda x: x + np.tanh(x.astype(F16)), lambda x: 1 + tanh_slope(x)),
    "HalfElu": pointwise(lambda x: np.where(x > 0, x, np.exp(x) - 1), lambda x: np.exp(np.minimum(x, 0)), F16),
    "SingleSine": pointwise(np.sin, np.cos, F32),
    "SingleOffset": pointwise(lambda x: x + 1000, np.ones_like, F32),
    "SingleSoftplus": pointwise(lambda x: np.log(1 + np.exp(x)), sigmoid, F32),
    "NaiveSigmoid": pointwise(sigmoid, lambda x: np.exp(-x) / (1 + np.exp(-x)) ** 2),
    "Exponential": pointwise(np.exp, np.exp, F32),
    "Logarithm": pointwise(np.log, lambda x: 1 / x),
    "GuardedLogarithm": pointwise(np.log, lambda x: 1 / (x + 1e-8), F32),
    "Logit": pointwise(lambda x: np.log(x / (1 - x)), lambda x: 1 / (x * (1 - x)), F32),
    "Arccosh": pointwise(np.arccosh, lambda x: (x * x - 1) ** -0.5),
    "CheckedRoot": pointwise(checked_root, lambda x: 0.5 / np.sqrt(x)),
    "Relu6": pointwise(lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6)),
    "HalfRelu6": pointwise(lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6), F16),
    "SingleSoftmax": Softmax,
    "Floor": pointwise(np.floor, np.zeros_like),
    "NumpyNoise": noisy(lambda self, shape: np.random.rand(*shape) > 0.5),  # noqa: NPY002
    "PythonNoise": noisy(lambda self, shape: random.gauss(1, 0.1)),
    "OwnNoise": noisy(lambda self, shape: self.rng.normal(size=shape)),
    "ModuleNoise": noisy(lambda self, shape: _generator.randn()),
    "History": noisy(lambda self, shape: self.past.append(0) or len(self.past)),
    "Schedule": noisy(lambda self, shape: -1 / self.calls),
    "Scale": scale(),
    "SingleScale": scale(dtype=F32),
    "OnlyFloat32": OnlyFloat32,
    "ProductPair": product(2),
    "SoftmaxLoss": softmax_loss(),
    "StrictSingleLoss": softmax_loss(dtype=F32, strict=True),
    "HalfLoss": softmax_loss(dtype=F16),
    "AccuracyLoss": loss(lambda x, y: x.argmax(axis=1) == y, lambda x, y: 0 * x),
    "AbsolutePairLoss": loss(lambda x, y: abs(x - y), lambda x, y: np.sign(x - y), F32),
    "BinaryPairLoss": loss(cross_entropy, cross_entropy_slope),
    "ClippedPairLoss": loss(clipped(cross_entropy), clipped(cross_entropy_slope)),
    "OneHotPairLoss": loss(lambda x, y: -y * np.log(softmax(x)), lambda x, y: softmax(x) - y),
}
WRONG = {
    "AboveSix": pointwise(lambda x: np.clip(x, 0, 6), lambda x: x > 0),
    "HalfAboveSix": pointwise(lambda x: np.clip(x, 0, 6), lambda x: x > 0, F16),
    "Above255": pointwise(lambda x: np.minimum(x, 255), np.ones_like, F32),
    "Negative": pointwise(lambda x: np.where(x > 0, x, 0.01 * x), lambda x: x > 0, F32),
    "VeryNegative": pointwise(lambda x: np.maximum(x, -20), np.ones_like),
    "Tiny": pointwise(np.abs, lambda x: np.sign(x) * (abs(x) > 5e-4)),
    "TinyLogarithm": pointwise(np.log, lambda x: 1 / np.maximum(x, 1e-3), F32),
    "LargeLogarithm": pointwise(np.log, lambda x: 1 / np.minimum(x, 50)),
    "Factor": pointwise(np.tanh, lambda x: 1.0001 * tanh_slope(x)),
    "SingleFactor": pointwise(np.tanh, lambda x: 1.003 * tanh_slope(x), F32),
    "HalfFactor": pointwise(np.tanh, lambda x: 1.2 * tanh_slope(x), F16),
    "OneElement": pointwise(np.square, lambda x: but_one(2 * x), F32),
    "NotANumber": pointwise(np.abs, lambda x: np.sqrt(x) * 0 + 1),
    "NoGradient": pointwise(np.tanh, np.zeros_like),
    "WrongNoise": noisy(lambda self, shape: self.rng.random(shape) > 0.5, 1.001),
    "WrongScale": scale(1.001),
    "Overwriting": scale(adds=False),
    "Accumulating": Accumulating,
    "ForgottenPair": product(1),
    "FactorLoss": softmax_loss(1.001),
    "SingleFactorLoss": softmax_loss(1.01, dtype=F32),
    "OneElementPairLoss": loss(lambda x, y: (x - y) ** 2, lambda x, y: but_one(2 * (x - y)), F32),
    "WrongClippedPairLoss": loss(clipped(cross_entropy), clipped(lambda p, y: p - y)),
}
UNCHECKABLE = {
    "Entropy": noisy(lambda self, shape: np.random.default_rng().random(shape)),
    "Drowned": pointwise(lambda x: x + 2000, np.ones_like, F16),
}
globals().update(RIGHT | WRONG | UNCHECKABLE)
