import pytest

from caffe_cli.main import main
from tests.support import inputs, layer

FLAGS = [
    "-logtostderr",
    "-nologtostderr",
    "--alsologtostderr=1",
    "-colorlogtostderr",
    "-minloglevel 2",
    "-logbuflevel -1",
    "--stderrthreshold INFO",
    "-v",
    "-v 3",
    "--v=3",
    "-vmodule net=2",
    "-log_dir logs",
    "--log-dir=logs",
]


@pytest.mark.parametrize("flag", FLAGS)
def test_a_flag_changes_nothing_wherever_it_stands(cli, model, flag):
    net, words = model(inputs(x=(1,))), flag.split()
    expected = cli("inspect", net).stdout
    for line in ([*words, "inspect", net], ["inspect", *words, net], ["inspect", net, *words]):
        assert cli(*line).stdout == expected


@pytest.mark.parametrize("command", main.commands)
def test_every_command_takes_them_and_none_lists_them(cli, command):
    assert "logtostderr" not in cli(command, *" ".join(FLAGS).split(), "--help").stdout


def test_a_commands_own_log_dir_is_kept():
    with main.make_context("caffe-py", ["-h"], resilient_parsing=True) as parent:
        assert main.commands["train"].make_context("train", ["-log_dir", "logs"], parent).params["log_dir"] == "logs"


def test_values_and_arguments_that_look_like_flags_are_kept(cli, report, model):
    net = model(inputs(x=(1,)), layer("ReLU", "x", "y", name="-v"))
    assert [each["name"] for each in report("inspect", net, "--layer", "-v")["layers"]] == ["-v"]
    assert "-logtostderr: no such file" in cli("inspect", "--", "-logtostderr", status=2).stderr
    assert "No such option" in cli("inspect", net, "--logtostder", status=2).stderr
