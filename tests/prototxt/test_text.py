"""Nets and solvers as editors leave them."""

import pytest

from caffe_prototxt.nets import read_net
from caffe_prototxt.schema import NetParameter, SolverParameter
from caffe_prototxt.solvers import read_solver
from tests.prototxt.support import NET, SOLVER

CLEAN = {
    read_net: (NET, NetParameter(name="small", layer=[{"name": "act", "type": "ReLU"}])),
    read_solver: (SOLVER, SolverParameter(net="small.prototxt", base_lr=0.5, max_iter=7)),
}
FORMS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "two BOMs": lambda text: ("\ufeff" + text).encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "stray bytes in comments": lambda text: text.encode().replace(b"# ", b"# \0\x01\xff\xe9\x0c\x85 "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "DOS's end of file": lambda text: text.encode() + b"\x1a",
    "no last newline": lambda text: text.strip().encode(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("read", CLEAN)
def test_a_saved_form_gives_the_clean_result(read, form, tmp_path):
    text, expected = CLEAN[read]
    (tmp_path / "file").write_bytes(FORMS[form](text))
    assert read(tmp_path / "file") == expected
