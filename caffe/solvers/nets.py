"""Builds the train net and the test nets that a solver's definition names."""

from typing import Any

from caffe.net import Net
from caffe.solvers.log import LOG
from caffe.solvers.progress import shard
from caffe.solvers.ranks import Ranks
from caffe_core.random import new_seed, set_random_seed
from caffe_prototxt.errors import require
from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import TEST, TRAIN, NetParameter, NetState, SolverParameter

NetSource = str | NetParameter  # a file, or a net inside the solver

_TRAIN_FIELDS = ("net", "net_param", "train_net", "train_net_param")


def make_nets(param: SolverParameter, ranks: Ranks, options: dict[str, Any]) -> tuple[Net, list[Net]]:
    """The net to train, and on rank 0 the test nets, which share its weights."""
    given = {field.name: value for field, value in param.ListFields() if field.name in _TRAIN_FIELDS}
    require(len(given) == 1, f"give the net to train in exactly one of {', '.join(_TRAIN_FIELDS)}")
    ((field, train),) = given.items()
    tests = _tests(param)
    # One seed gives every rank the same first weights and the same order of data.
    if param.random_seed >= 0 or ranks.size > 1:
        set_random_seed(param.random_seed if param.random_seed >= 0 else ranks.gather(new_seed())[0])
    net = _make(train, field, NetState(phase=TRAIN), param.train_state, options)
    test_nets = [
        _make(test, f"test net #{index}", NetState(phase=TEST), state, options)
        for index, (test, state) in enumerate([] if ranks.rank else tests)
    ]
    for path in filter(None, (path.strip() for paths in param.weights for path in paths.split(","))):
        if not ranks.rank:
            LOG.info("Finetuning from %s", path)
        for each in [net, *(test for test in test_nets if test.params.keys() - net.params.keys())]:
            each.copy_from(path)
    for test_net in test_nets:
        test_net.share_with(net)
    shard(net, ranks.rank, ranks.size)
    if ranks.rank:
        set_random_seed(new_seed() + ranks.rank)
    return net, test_nets


def _tests(param: SolverParameter) -> list[tuple[NetSource, NetState]]:
    """The explicit test nets and then, as in Caffe, `net` or `net_param` once for each remaining test_iter."""
    nets: list[NetSource] = [*param.test_net_param, *param.test_net]
    if param.HasField("net") or param.HasField("net_param"):
        nets += [param.net or param.net_param] * (len(param.test_iter) - len(nets))
    require(len(param.test_iter) == len(nets), f"give one test_iter for each test net, of which there are {len(nets)}")
    require(min(param.test_iter, default=0) >= 0, "test_iter cannot be negative")
    require(len(param.test_state) in (0, len(nets)), "give one test_state for each test net, or none")
    require(not nets or param.test_interval > 0, "testing needs a test_interval above 0")
    return list(zip(nets, param.test_state or [NetState()] * len(nets), strict=True))


def _make(given: NetSource, name: str, state: NetState, solvers_state: NetState, options: dict[str, Any]) -> Net:
    """The definition's own state overrides `state`, and `solvers_state` overrides both."""
    definition, source = (read_net(given), given) if isinstance(given, str) else (given, name)
    state.MergeFrom(definition.state)
    state.MergeFrom(solvers_state)
    return Net(definition, state.phase, None, state.level, state.stage, source=source, **options)
