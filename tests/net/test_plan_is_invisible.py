"""Whatever a user does, the planned net shows what the plain one does, and what Caffe's way of running it gives."""

import random

import numpy as np
import pytest

import caffe
from tests.conformance.procedure import input_values, load, param_values
from tests.net.eager_net import EagerNet
from tests.random_nets import random_net
from tests.support import assert_close


class Twins:
    """Does everything to both nets. The plain one is read in full after each pass, so it is never stale."""

    def __init__(self, text, seed, judge=lambda net: net):
        self.text, self.r = text, random.Random(seed)
        self.fast, self.plain = self.build(tuned=True), judge(self.build(tuned=False))
        self.nets = (self.fast, self.plain)
        self.held = {}  # the fast net's arrays, by (blob or (layer, index), part)
        self.forward()

    def build(self, tuned):
        caffe.set_random_seed(1)
        return load(self.text, tuned=tuned)

    @staticmethod
    def find(net, key):
        place, part = key
        return getattr(net.blobs[place] if isinstance(place, str) else net.params[place[0]][place[1]], part)

    def params(self):
        return [(layer, index) for layer, blobs in self.fast.params.items() for index in range(len(blobs))]

    def any_key(self):
        return self.r.choice([*self.fast.blobs, *self.params()]), self.r.choice(["data", "diff"])

    def compare(self, key, found):
        assert_close(found, self.find(self.plain, key), 2e-3, f"{key} of\n{self.text}", floor=0.1)

    def after_pass(self):
        for blob in self.plain.blobs.values():
            blob.cpu_data(), blob.cpu_diff()
        for key, array in self.held.items():
            self.compare(key, array)

    def write(self, key, values):
        (self.held[key] if key in self.held else self.find(self.fast, key))[...] = values
        self.find(self.plain, key)[...] = values

    def layer_range(self):
        names = self.fast._layer_names
        return [names[index] for index in sorted(self.r.choices(range(len(names)), k=2))]

    # The actions

    def forward(self):
        for net in self.nets:
            net.forward()
        self.after_pass()

    def partial_forward(self):
        start, end = self.layer_range()
        for net in self.nets:
            net.forward(start=start, end=end)
        self.after_pass()

    def backward(self, **limits):
        for name in self.fast.outputs:
            if not self.fast.blob_loss_weights[name]:
                self.write((name, "diff"), input_values("diff", self.fast.blobs[name].shape, self.r.random()))
        for net in self.nets:
            net.backward(**limits)
        self.after_pass()

    def partial_backward(self):
        end, start = self.layer_range()
        self.backward(start=start, end=end)

    def read(self):
        key = self.any_key()
        self.compare(key, self.find(self.fast, key))

    def hold(self):
        key = self.any_key()
        self.held[key] = self.find(self.fast, key)

    def let_go(self):
        if self.held:
            del self.held[self.r.choice(list(self.held))]

    def edit_input(self):
        name = self.r.choice(self.fast.inputs)
        if not name.startswith("label"):  # After a reshape, their names may promise too large a range.
            self.write((name, "data"), input_values(name, self.fast.blobs[name].shape, self.r.random()))

    def edit_blob(self, parts=("data", "data", "diff")):
        name, part = self.r.choice(list(self.fast.blobs)), self.r.choice(parts)
        if not (name.startswith(("label", "cont", "pos")) or self.fast.blob_loss_weights[name]):
            self.write((name, part), input_values("edit", self.fast.blobs[name].shape, self.r.random()))

    def forward_and_partial_backward(self):
        self.forward()
        self.edit_blob(parts=["diff"])
        self.partial_backward()

    def edit_param(self):
        if self.params():
            layer, index = place = self.r.choice(self.params())
            if self.r.random() < 0.5:
                self.held[place, "data"] = self.find(self.fast, (place, "data"))
            kind, shape = self.fast.layer_dict[layer].type, self.fast.params[layer][index].shape
            self.write((place, "data"), param_values(layer, kind, index, shape, self.r.random()))

    def clear_diffs(self):
        for net in self.nets:
            net.clear_param_diffs()

    def reshape(self):
        """Grow or shrink the first input along one axis, and go back if the net cannot take that."""
        old = self.fast.blobs["x"].shape
        new = list(old)
        new[self.r.choice([0, -1])] += self.r.choice([-1, 1, 2])
        self.held = {key: array for key, array in self.held.items() if not isinstance(key[0], str)}
        for shape in (new if all(new) else old, old):
            try:
                for net in self.nets:
                    net.blobs["x"].reshape(*shape)
                    net.reshape()
                break
            except caffe.CaffeError:
                continue
        for name in self.fast.inputs:
            self.write(
                (name, "data"),
                np.zeros(()) if name.startswith("label") else input_values(name, self.fast.blobs[name].shape),
            )
        for name in self.fast.blobs:  # A reshape leaves them undefined.
            self.write((name, "diff"), self.fast.blob_loss_weights[name])
        self.forward()


ACTIONS = {
    "forward": 5,
    "backward": 4,
    "read": 6,
    "edit_input": 3,
    "edit_param": 3,
    "hold": 1,
    "let_go": 1,
    "partial_forward": 1,
    "partial_backward": 1,
    "clear_diffs": 1,
    "reshape": 1,
}


# An EagerNet's backward pass does not see edits to data, so a whole forward pass comes first.
PARTIAL_ACTIONS = {
    "edit_blob": 6,
    "partial_forward": 6,
    "read": 3,
    "hold": 1,
    "let_go": 1,
    "forward_and_partial_backward": 2,
}


def play(twins, actions):
    for action in twins.r.choices(list(actions), list(actions.values()), k=25):
        getattr(twins, action)()
    for place in [*twins.fast.blobs, *twins.params()]:
        for part in ("data", "diff"):
            twins.compare((place, part), twins.find(twins.fast, (place, part)))


# 151 edits weights between forward and backward; 977 cuts a plan at an in-place top that passes no gradient.
@pytest.mark.parametrize("seed", [*range(120), 151, 977])
def test_random_use_of_a_random_net(seed, device):
    play(Twins(random_net(seed), seed), ACTIONS)


@pytest.mark.parametrize("seed", range(20, 80))
def test_random_use_with_edits_to_any_blob(seed, device):
    play(Twins(random_net(seed), seed), ACTIONS | {"edit_blob": 6, "partial_forward": 4})


@pytest.mark.parametrize("seed", range(60))
def test_partial_passes_against_a_net_that_runs_as_caffe_does(seed, device):
    play(Twins(random_net(seed, like_caffe=True), seed, EagerNet), PARTIAL_ACTIONS)
