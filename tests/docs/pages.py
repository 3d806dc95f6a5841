"""The examples in the README, the docs and the commands' help."""

import re

from caffe_cli.main import main
from tests.support import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
RUNNABLE = [name for name in PAGES if name != "performance.md"]  # Its commands need the peers.


def text(page):
    return PAGES[page].read_text("utf-8")


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)
    return [code for kind, code in found if kind == language]


def commands(page):
    """The lines of its shell blocks, and the whole `caffe-py` commands in its sentences and tables."""
    lines = [line.partition(" #")[0].strip() for code in blocks(page, "sh") for line in code.splitlines()]
    quoted = re.findall(r"`(caffe-py [\w-]+ [^`]+)`", text(page))
    return lines + [each for each in quoted if not re.search(r"\b[A-Z]+\b", each)]


def help_examples(command):
    return re.findall(r"^ +(caffe-py .*)", main.commands[command].epilog, re.MULTILINE)


def all_commands():
    """Each command of the pages and of the help, once."""
    written = [command for page in RUNNABLE for command in commands(page)]
    return list(dict.fromkeys(written + [example for name in main.commands for example in help_examples(name)]))


def all_blocks(language):
    return [code for page in PAGES for code in blocks(page, language)]
