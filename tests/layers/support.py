"""Running one layer on given arrays."""

from tests.support import inputs, layer, make_net


def layer_net(kind, param, *, tops="y", **arrays):
    return make_net(inputs(**{name: x.shape for name, x in arrays.items()}), layer(kind, " ".join(arrays), tops, param))


def run_layer(kind, param="", **arrays):
    return layer_net(kind, param, **arrays).forward(**arrays)["y"]
